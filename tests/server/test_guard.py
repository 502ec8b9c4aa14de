"""The names that the server answers to, and the pages that may call it. Only headers name other hosts."""

import pytest

from ensembles import InvalidInputError, PToco
from ensembles.members import FakeMember
from tests.support.serving import asking, serving

PAGE = "https://app.example"
KEY = {"Authorization": "Bearer sesame"}


def paris(**settings):
    return serving(PToco([FakeMember("Paris")]), **settings)


def statuses(api, *hosts):
    return [
        api.http.post("/v1/chat/completions", json=asking(), headers=KEY | {"Host": host}).status_code for host in hosts
    ]


def preflight(api, origin):
    asks = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,x-stainless-os"}
    return api.http.options("/v1/chat/completions", headers={"Origin": origin, **asks})


def test_on_loopback_without_a_key_a_foreign_host_is_refused():
    with paris() as api:
        assert statuses(api, "127.0.0.1:8000", "LocalHost", "[::1]:8000", "[::1]") == [200] * 4
        foreign = ["other.example:8000", "localhost.other.example", "127.0.0.1.other.example", "[", ""]
        assert statuses(api, *foreign) == [403] * 5
        for path in ("/metrics", "/v1/models"):
            error = api.http.get(path, headers={"Host": "other.example"}).json()["error"]
            assert (error["code"], "--allow-host" in error["message"]) == ("host_not_allowed", True)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"allow_host": ["LLM.example"]}, [200, 200, 403]),
        ({"allow_host": ["llm.example"], "api_key": "sesame"}, [200, 200, 403]),
        ({"allow_host": ["*"]}, [200, 200, 200]),
        ({"api_key": "sesame"}, [200, 200, 200]),
    ],
)
def test_a_listed_host_or_a_key_lets_other_names_in(settings, expected):
    with paris(**settings) as api:
        assert statuses(api, "localhost", "llm.example:443", "other.example") == expected


def test_no_page_may_call_unless_its_origin_is_listed():
    with paris() as api:
        assert "access-control-allow-origin" not in preflight(api, PAGE).headers


def test_a_listed_page_can_send_its_key_and_read_replies_errors_and_headers():
    with paris(api_key="sesame", allow_origin=["https://App.example:443/"]) as api:
        allowed = preflight(api, PAGE)
        assert (allowed.status_code, allowed.headers["access-control-allow-origin"]) == (200, PAGE)
        assert "authorization" in allowed.headers["access-control-allow-headers"]
        assert "access-control-allow-origin" not in preflight(api, "https://other.example").headers
        for stream, key, status in [(False, KEY, 200), (True, KEY, 200), (False, {}, 401)]:
            response = api.http.post(
                "/v1/chat/completions", json=asking(stream=stream), headers={"Origin": PAGE, **key}
            )
            assert (response.status_code, response.headers["access-control-allow-origin"]) == (status, PAGE)
            assert "x-ensembles-confidence" in response.headers["access-control-expose-headers"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("allow_host", "http://llm.example"),
        ("allow_host", "llm.example:8000"),
        ("allow_origin", "localhost:3000"),
        ("allow_origin", "https://app.example/chat"),
    ],
)
def test_a_value_that_could_never_match_is_refused(name, value):
    with pytest.raises(InvalidInputError, match=f"{name}.*such as"), paris(**{name: [value]}):
        pass
