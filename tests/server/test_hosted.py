"""Hosted models and functions behind the server."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ensembles import Pedal
from ensembles.members import FakeMember
from tests.support.fakes import GatedMember
from tests.support.providers import Failure, OpenAIChat, Provider, Said
from tests.support.serving import WEATHER, asking, serving

CHAT = "/v1/chat/completions"


PICTURE = "data:image/png;base64,AAAA"


def showing(*parts):
    return {"messages": [{"role": "user", "content": [{"type": "text", "text": "Where?"}, *parts]}]}


def image(url):
    return {"type": "image_url", "image_url": {"url": url, "detail": "auto"}}


@pytest.fixture
def provider(monkeypatch):
    with Provider(OpenAIChat()) as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
        yield provider


@pytest.mark.parametrize(
    ("failure", "status", "wait"),
    [
        (Failure("org-7 is over its limit.", 429, {"Retry-After": 90}), 429, "90"),
        (Failure("org-7 is overloaded.", 529), 503, "1"),
        (Failure("org-7 has a bad key.", 401), 500, None),
        (Failure("org-7 sent a bad picture.", 400), 400, None),
    ],
)
def test_a_providers_failure_has_its_status_and_not_its_words(provider, failure, status, wait):
    provider.says(failure)
    with serving(Pedal("openai:gpt-4o-mini", max_attempts=1)) as api:
        reply = api.http.post(CHAT, json=asking())
    assert (reply.status_code, reply.headers.get("retry-after"), "org-7" in reply.text) == (status, wait, False)


def test_a_choice_and_the_metrics_say_what_was_paid(provider):
    prices = {"openai:small": {"input": 1000, "output": 250}}
    models = {"lone": Pedal("openai:small", prices=prices), "local": Pedal(FakeMember("Oslo", name="/srv/model"))}
    models["unsure"] = Pedal(["openai:small", lambda _: "Rome"], prices=prices, min_confidence=1)
    with serving(models) as api:
        raw = api.chat.with_raw_response.create(**asking(model="lone"))
        (choice,) = raw.parse().choices
        assert (choice.cost, [call["input_tokens"] for call in choice.calls]) == (pytest.approx(0.01), [9])
        assert float(raw.headers["x-ensembles-cost"]) == api.metric("dollars_total", model="lone") == choice.cost

        (choice,) = api.chat.create(**asking(model="local")).choices
        assert (choice.cost, choice.calls[0]["model"]) == (None, "member 1")
        assert api.metric("calls_total", model="local", called="member 1", priced="no") == 1

        assert api.http.post(CHAT, json=asking(model="unsure")).status_code == 422
        assert api.metric("dollars_total", model="unsure") >= 0.01


def test_a_lone_function_is_not_informed_but_passages_check_its_claims():
    with serving(Pedal(lambda _: "The ferry leaves at 14:00.")) as api:
        raw = api.chat.with_raw_response.create(**asking())
        assert (raw.parse().choices[0].confidence, raw.headers["x-ensembles-informed"]) == (0.5, "false")
    with serving(Pedal(lambda _: "The ferry leaves at 14:00.", passages="context")) as api:
        context = {"variables": {"context": ["The ferry leaves at 14:00."]}}
        response = api.client.responses.create(input="When does the ferry leave?", extra_body=context)
        assert (response.informed, [claim["verdict"] for claim in response.claims]) == (True, ["supported"])


def test_images_and_a_providers_options_reach_a_hosted_model_by_either_api(provider):
    options = {"temperature": 0.7, "service_tier": "flex", "prompt_cache_key": "k"}
    expected = showing(image(PICTURE)) | options | {"reasoning_effort": "high"}
    parts = [{"type": "input_text", "text": "Where?"}, {"type": "input_image", "image_url": PICTURE}]
    as_response = options | {"input": [{"role": "user", "content": parts}], "reasoning": {"effort": "high"}}
    with serving(Pedal("openai:small")) as api:
        for path, body in ((CHAT, expected), ("/v1/responses", as_response)):
            assert api.http.post(path, json=body).status_code == 200
            assert {name: provider.bodies[-1].get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("other", "body", "cause"),
    [
        (FakeMember("Oslo"), asking(reasoning_effort="high"), "reasoning_effort is not supported"),
        ("openai:large", asking(temperature=0.7), "temperature is not supported"),
        ("openai:large", showing({"type": "file", "file": {"file_id": "file-1"}}), "in the request itself"),
        (lambda _: "Oslo", showing(image("pictures/a.png")), "in the request itself"),
    ],
)
def test_what_not_every_voter_may_get_is_refused_before_any_is_paid(provider, other, body, cause):
    with serving(Pedal(["openai:small", other])) as api:
        reply = api.http.post(CHAT, json=body)
    assert (reply.status_code, cause in reply.text, provider.requests) == (400, True, [])


def test_a_lone_voter_streams_and_its_confidence_comes_last():
    member = GatedMember("Paris", free=2)
    with serving(Pedal(member)) as api:
        chunks = (chunk.choices[0] for chunk in api.chat.create(**asking(stream=True)))
        first = next(choice for choice in chunks if choice.delta.content)
        member.gate.set()
        *rest, last = chunks
    assert "".join(choice.delta.content for choice in (first, *rest)) == "Paris" != first.delta.content
    assert (last.finish_reason, last.informed, 0 < last.confidence <= 1) == ("stop", True, True)


@pytest.mark.parametrize("kind", ["plain", "awaited", "hosted"])
def test_a_model_that_hangs_times_out(provider, kind):
    freed = threading.Event()

    async def awaited(messages):
        await asyncio.sleep(60)

    provider.answer = lambda _: freed.wait(60) and Failure("Late.")
    model = {"plain": lambda _: freed.wait(60) and "Late.", "awaited": awaited, "hosted": "openai:gpt-4o-mini"}[kind]
    with serving(Pedal(model), timeout=0.3) as api:
        try:
            assert api.http.post(CHAT, json=asking(), timeout=20).status_code == 504
        finally:
            freed.set()


def test_a_function_that_hangs_leaves_the_rest_of_the_server_working():
    freed, entered = threading.Event(), threading.Semaphore(0)

    def hangs(messages):
        entered.release()
        return freed.wait(60) and "Late."

    with serving({"stuck": Pedal(hangs), "well": Pedal(lambda _: "Hello.")}) as api, ThreadPoolExecutor(40) as pool:
        try:
            stuck = [pool.submit(api.http.post, CHAT, json=asking(model="stuck")) for _ in range(40)]
            assert all(entered.acquire(timeout=20) for _ in range(6))
            assert api.http.post(CHAT, json=asking(model="well"), timeout=20).status_code == 200
            assert api.metric("requests_total", status="200") == 1
        finally:
            freed.set()
        assert {reply.result().status_code for reply in stuck} == {200}


def test_a_hosted_models_stream_has_its_text_its_call_and_its_bill(provider):
    with serving(Pedal("openai:small", prices={"small": {"input": 1000, "output": 250}})) as api:
        provider.says(Said("It is sunny in Oslo."))
        *chunks, last = (chunk.choices[0] for chunk in api.chat.create(**asking(stream=True)))
        texts = [choice.delta.content for choice in chunks if choice.delta.content]
        assert ("".join(texts), len(texts) > 1, last.cost) == ("It is sunny in Oslo.", True, pytest.approx(0.01))

        provider.says(Said(call=("weather", {"city": "Oslo"})))
        with api.chat.stream(**asking("And in Oslo?", tools=[WEATHER])) as stream:
            (call,) = stream.get_final_completion().choices[0].message.tool_calls
        assert call.function.parsed_arguments == {"city": "Oslo"}

        provider.says(Failure("Slow down.", 429, {"Retry-After": 90}))
        assert api.http.post(CHAT, json=asking(stream=True)).status_code == 429
