"""Keys, failures, overload and clients that leave."""

import json
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import openai
import pytest

from ensembles import MemberUnavailableError, Pedal, PToco
from ensembles.members import FakeMember
from tests.support.fakes import GatedMember, call_text, eventually
from tests.support.serving import asking, serving

PATH = "/srv/private/model"


class Failing(FakeMember):
    def __init__(self, error, after=0):
        super().__init__("Paris is large", name=PATH)
        self.error, self.left = error, after

    def predict(self, queries, core_share=1.0):
        self.left -= 1
        return super().predict(queries, core_share) if self.left >= 0 else [self.error] * len(queries)


def request(**fields):
    body = json.dumps(asking(**fields))
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
    return f"{head}Content-Type: application/json\r\n\r\n{body}".encode()


def address(api):
    return "127.0.0.1", urlsplit(api.url).port


def test_the_key_guards_all_but_health_and_a_name_is_required_once_given():
    with serving(PToco([FakeMember("Paris")]), api_key="sesame", name="capitals") as api:
        assert api.http.get("/health").json() == {"status": "ok"}
        assert {api.http.get(path).status_code for path in ("/metrics", "/v1/models", "/docs", "/health/")} == {401}
        with pytest.raises(openai.AuthenticationError) as caught:
            api.client.with_options(api_key="barley").chat.completions.create(**asking())
        assert not re.search("sesame|barley", caught.value.response.text)
        with pytest.raises(openai.NotFoundError, match="capitals"):
            api.chat.create(**asking(model="org/another-model"))
        assert api.chat.create(**asking(model="capitals")).model == "capitals"
        assert [api.metric("requests_total", status=status) for status in ("200", "401", "404")] == [1, 5, 1]


def test_health_waits_for_the_weights():
    member, weights = FakeMember("Paris"), threading.Event()
    member.load = lambda: weights.wait(30)
    with serving(PToco([member]), wait=False) as api:
        eventually(lambda: not socket.socket().connect_ex(address(api)))
        assert api.http.get("/health").status_code == 503
        with pytest.raises(openai.InternalServerError, match="loading"):
            api.chat.create(**asking())
        weights.set()
        assert api.loaded.wait(30)
        assert api.http.get("/health").status_code == 200


def test_a_long_prompt_and_a_call_that_breaks_its_schema():
    numbers = {"type": "array", "items": {"type": "integer"}, "uniqueItems": True}
    tool = {"type": "function", "function": {"name": "f", "parameters": {"properties": {"a": numbers}}}}
    with serving(PToco([FakeMember(call_text("f", '{"a": [1, 1]}'), name=PATH, window=1500)])) as api:
        with pytest.raises(openai.BadRequestError, match="for member 1, whose context window holds 1500") as caught:
            api.chat.create(**asking("x" * 1500, stream=True))
        assert caught.value.code == "context_length_exceeded"
        with pytest.raises(openai.UnprocessableEntityError, match="breaks its schema"):
            api.chat.create(**asking(tools=[tool]))


@pytest.mark.parametrize(
    ("error", "status", "code"),
    [(MemberUnavailableError(f"{PATH} is down"), 503, "member_unavailable"), (OSError(PATH), 500, "internal_error")],
)
def test_a_failure_reaches_the_log_whole_and_the_client_without_its_cause(error, status, code, caplog):
    with serving(PToco([Failing(error, after=2)])) as api:
        chunks = []
        with pytest.raises(openai.APIError) as late:
            chunks.extend(api.chat.create(**asking("my secret", stream=True)))
        with pytest.raises(openai.InternalServerError) as early:
            api.chat.create(**asking("my secret", stream=True))
        assert "".join(chunk.choices[0].delta.content for chunk in chunks) == "Pa"
        assert (early.value.status_code, early.value.code, early.value.body) == (status, code, late.value.body)
        assert api.metric("requests_total", status=str(status)) == 2
    assert "private" not in early.value.response.text
    assert PATH in caplog.text
    assert "my secret" not in caplog.text


def test_metrics_count_tokens_cache_and_dropped_members():
    members = [FakeMember("Paris"), Failing(MemberUnavailableError("down"))]
    members[0].capacity = 5000
    with serving(PToco(members, on_member_error="continue")) as api:
        reply = api.chat.create(**asking())
        assert (reply.choices[0].message.content, reply.choices[0].dropped) == ("Paris", [2])
        assert api.metric("dropped_total", member="2") == 1
        assert api.metric("tokens_total", kind="prompt") == reply.usage.prompt_tokens
        assert api.metric("tokens_total", kind="completion") == 5
        assert api.metric("cache_tokens", member="1", kind="capacity") == 5000
        assert [api.metric(f"{name}_count") for name in ("request_seconds", "first_text_seconds", "agreement")] == [
            1
        ] * 3
        assert "private" not in reply.to_json() + api.http.get("/metrics").text


def test_a_full_queue_says_when_to_retry():
    member = GatedMember("Paris")
    with serving(PToco([member], max_running=1, max_queue=1)) as api, ThreadPoolExecutor() as pool:
        replies = [pool.submit(api.chat.create, **asking()) for _ in range(2)]
        eventually(lambda: api.metric("jobs", state="running") == api.metric("jobs", state="waiting") == 1)
        with pytest.raises(openai.RateLimitError) as caught:
            api.chat.create(**asking(stream=True))
        member.gate.set()
        assert caught.value.response.headers["Retry-After"] == "1"
        assert [reply.result().choices[0].message.content for reply in replies] == ["Paris"] * 2


def test_a_request_past_the_time_limit():
    member = GatedMember("Paris")
    with serving(PToco([member]), timeout=0.05) as api:
        assert api.http.post("/v1/chat/completions", json=asking()).status_code == 504
        member.gate.set()


@pytest.mark.parametrize(
    ("kind", "stream", "free"), [(PToco, True, 3), (PToco, True, 0), (PToco, False, 3), (Pedal, False, 3)]
)
def test_a_client_that_hangs_up_stops_its_work(kind, stream, free):
    member = GatedMember("x" * 200, free=free)
    with serving(kind([member])) as api:
        with socket.create_connection(address(api)) as connection:
            connection.sendall(request(stream=stream))
            assert member.held.wait(30)
        eventually(lambda: api.metric("requests_total", status="499") == 1)
        member.gate.set()
        eventually(lambda: member.released)
        assert len(member.passes) == free + 1
