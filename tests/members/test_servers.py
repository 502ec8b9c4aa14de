import random
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from ensembles import ContextOverflowError, EnsembleError, InvalidInputError, MemberError, MemberUnavailableError, PToco
from ensembles.members import LlamaCppMember, VLLMMember
from ensembles.members.base import Query
from ensembles.members.servers import connection
from tests.support.fakes import eventually

CALL = {"raw": True, "max_tokens": 24}
kinds = pytest.mark.parametrize("kind", [LlamaCppMember, VLLMMember])


def faults(server, *answers):
    remaining = list(answers)
    server.fault = lambda: remaining.pop(0) if remaining else None


@kinds
def test_a_server_member_equals_a_local_one(kind, server, folders):
    mixed, prompts = PToco([kind(server.url, folders[0]), folders[1]]), ["The fox", "東京 🦀", "def add"]
    local = PToco(folders).generate_many(prompts, **CALL)
    assert [reply.text for reply in mixed.generate_many(prompts, **CALL)] == [reply.text for reply in local]


def test_running_ahead_saves_requests_and_connections_are_kept(server, folders):
    reply = PToco([VLLMMember(server.url, folders[0])]).generate("The fox", **CALL)
    assert server.completions <= reply.usage.output_tokens / 4
    assert server.connections == 1


@kinds
def test_another_tokenizer_is_refused(kind, server, folders):
    with pytest.raises(InvalidInputError, match="does not match"):
        PToco([kind(server.url, folders[1])]).generate("Q")


@kinds
def test_overflow_on_the_server_is_the_usual_error(kind, server, folders):
    ensemble = PToco([kind(server.url, folders[0])])
    assert ensemble.window == 256
    server.window = 20
    with pytest.raises(ContextOverflowError, match=r"40 tokens long for .* holds 20"):
        ensemble.generate("z" * 40, raw=True)


def test_transient_faults_are_retried(server, folders):
    ensemble = PToco([VLLMMember(server.url, folders[0])])
    expected = ensemble.generate("The fox", **CALL)
    faults(server, (503, b"", {}), "drop", (429, b"", {"Retry-After": "0"}), (500, b"", {}))
    assert ensemble.generate("The fox", **CALL) == expected


def test_a_retry_after_beyond_the_deadline_is_not_waited_for(server, folders):
    faults(server, (429, b"", {"Retry-After": "3600"}))
    with pytest.raises(MemberUnavailableError, match="429"):
        PToco([VLLMMember(server.url, folders[0])]).generate("Q")
    assert server.completions == 1


@pytest.mark.parametrize(("header", "seconds"), [("2", 2), ("Wed, 21 Oct 2015 07:28:00 GMT", 0), ("soon", 0)])
def test_retry_after(header, seconds):
    assert connection.retry_after(httpx.Headers({"Retry-After": header})) == seconds


@kinds
@pytest.mark.parametrize(
    "answer", [(403, b"no"), (200, b""), (200, b"<html>"), (200, {}), (200, []), (200, {"choices": [], "tokens": []})]
)
def test_refusals_and_malformed_replies_fail_at_once_and_name_the_member(kind, answer, server, folders):
    server.fault = lambda: (*answer, {})
    with pytest.raises(MemberError, match=server.url):
        PToco([kind(server.url, folders[0])]).generate("Q")
    assert server.completions <= 2


def test_a_member_that_stays_down_drops_out_on_request_and_is_tried_again(server, folders):
    members = [VLLMMember(server.url, folders[0], retry_for=0), folders[1]]
    ensemble = PToco(members, on_member_error="continue")
    server.stop()
    with pytest.raises(MemberUnavailableError, match=server.url):
        PToco(members).generate("The fox")
    assert [(d.member, d.round) for d in ensemble.generate("The fox", **CALL).dropped] == [(members[0].name, 0)]
    assert ensemble.window == 512
    server.start()
    assert ensemble.generate("The fox", **CALL).dropped == []
    faults(server, None, None, (503, b"", {}))
    assert ensemble.generate("The fox", **CALL).dropped[0].round >= 2


def test_200_requests_while_a_fifth_of_the_replies_fail(server, folders):
    prompts, rng, call = [f"{n} foxes" for n in range(200)], random.Random(0), {"raw": True, "max_tokens": 6}
    expected = [reply.text for reply in PToco(folders).generate_many(prompts, **call)]
    failures = ["drop", (500, b"", {}), (503, b"", {}), (429, b"", {}), (200, b"{", {})]
    server.fault = lambda: rng.choice(failures) if rng.random() < 0.2 else None
    with PToco([VLLMMember(server.url, folders[0]), folders[1]]) as ensemble, ThreadPoolExecutor(200) as pool:
        futures = [pool.submit(ensemble.generate, prompt, **call) for prompt in prompts]
        errors = [error for future in futures if (error := future.exception())]
    assert all(f.exception() or f.result().text == text for f, text in zip(futures, expected, strict=True))
    assert all(isinstance(error, MemberError) and "malformed" in str(error) for error in errors)
    assert 0 < len(errors) < 70


def test_close_wakes_a_request_that_waits_on_the_server(server, folders):
    release = threading.Event()
    server.fault = lambda: release.wait(60) and None
    ensemble = PToco([VLLMMember(server.url, folders[0])])
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(ensemble.generate, "Q")
        eventually(lambda: server.completions)
        ensemble.close()
        assert isinstance(waiting.exception(), EnsembleError)
    assert not [thread for thread in threading.enumerate() if server.url in thread.name]
    release.set()


def test_a_time_limit_covers_connecting(server, folders):
    server.stop()
    with PToco([VLLMMember(server.url, folders[0], retry_for=3600)]) as ensemble, pytest.raises(TimeoutError):
        ensemble.generate("Q", timeout=0.1)


@pytest.mark.parametrize(
    "wording",
    ["Failed to parse input", "The model produced output that does not match the expected Content-only format"],
)
def test_output_that_is_not_utf8_still_gives_probabilities(wording, server, folders):
    member, query = LlamaCppMember(server.url, folders[0], retry_for=0), Query([70, 71], 5)
    expected = member.predict([query])[0].tops[0]
    faults(server, (500, {"error": {"message": wording}}, {}))
    assert member.predict([query])[0].tops == [expected]


def test_a_router_is_told_the_model(server, folders):
    expected = PToco([LlamaCppMember(server.url, folders[0])]).generate("The fox", **CALL).text
    server.routes = ["org/a b:Q8_0"]
    member = LlamaCppMember(server.url, folders[0], model="org/a b:Q8_0")
    assert PToco([member]).generate("The fox", **CALL).text == expected
    with pytest.raises(InvalidInputError, match="is a router"):
        PToco([LlamaCppMember(server.url, folders[0])]).generate("Q")


def test_queries_take_turns_once_they_have_overfilled_a_shared_cache(server, folders):
    member = LlamaCppMember(server.url, folders[0], retry_for=0)
    together, pair, cache = threading.Barrier(4), threading.Barrier(2), threading.Semaphore(2)
    crowded = (500, {"error": {"message": "Context size has been exceeded."}}, {})
    step = {"id": 70, "top_logprobs": [{"id": 70, "logprob": 0}]}

    def holds_two():
        if server.completions <= 4:
            together.wait(30)
            return crowded
        if not cache.acquire(blocking=False):
            return crowded
        pair.wait(30)  # two do fit, and must not be made to wait for each other
        cache.release()
        return 200, {"tokens": [70], "completion_probabilities": [step]}, {}

    server.fault = holds_two
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(member.predict, [[Query([70] * 100, 1, sequence=n)] for n in range(4)])
        assert [answer.tops for (answer,) in answers] == [[[(70, 1.0)]]] * 4
    assert server.completions == 8


@pytest.mark.parametrize(
    ("kind", "field", "sampling", "asked"),
    [
        (LlamaCppMember, "n_probs", True, 100),
        (LlamaCppMember, "n_probs", False, 200),
        (VLLMMember, "logprobs", True, 20),
    ],
)
def test_sampling_asks_for_a_short_list(kind, field, sampling, asked, server, folders):
    (prediction,) = kind(server.url, folders[0]).predict([Query([70], 200, wants_logits=sampling)])
    assert server.last_body[field] == len(prediction.tops[0]) == asked


@kinds
def test_identity_holds_only_what_changes_predictions(kind):
    plain = kind("http://127.0.0.1:1", "t", model="m")
    patient = {"retry_for": 1, "timeout": 1, "connections": 1, "run_ahead": 1, "api_key_env": "KEY"}
    assert kind("http://127.0.0.1:1", "t", model="m", **patient).identity == plain.identity == repr(plain.config())
    assert kind("http://127.0.0.1:1", "t", model="n").identity != plain.identity


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: VLLMMember("localhost:8000", "t"), "looks like http"),
        (lambda: VLLMMember("http://me:pw@127.0.0.1", "t"), "no password"),
        (lambda: VLLMMember("http://127.0.0.1", "t", api_key="a\nb"), "API key"),
        (lambda: VLLMMember("http://127.0.0.1", "t", api_key=123), "API key"),
        (lambda: LlamaCppMember("http://127.0.0.1", "t", runahead=2), "Did you mean 'run_ahead'"),
        (lambda: PToco([VLLMMember("http://127.0.0.1", "t")], top_k=21), "max-logprobs"),
        (lambda: PToco([VLLMMember("http://127.0.0.1", "t")], softmax_temperature=0.5), "rescaled"),
    ],
)
def test_bad_options(build, message):
    with pytest.raises(InvalidInputError, match=message):
        build()
