import logging
import pickle
import random
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from ensembles import ContextOverflowError, EnsembleError, InvalidInputError, MemberError, MemberUnavailableError, PToco
from ensembles.members import LlamaCppMember, VLLMMember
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
    assert connection._retry_after(httpx.Response(429, headers={"Retry-After": header})) == seconds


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


def test_the_api_key_is_sent_and_never_shown(server, folders, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    server.api_key = secret = "sk-" + "right"
    monkeypatch.setenv("VLLM_API_KEY", secret)
    assert PToco([VLLMMember(server.url, folders[0])]).generate("Q", max_tokens=2).finish_reason == "length"
    secret = "sk-" + "wrong"
    ensemble = PToco([VLLMMember(server.url, folders[0], api_key=secret)])
    with pytest.raises(MemberError, match="401") as raised:
        ensemble.generate("Q")
    ensemble.save_config(tmp_path / "e.json")
    shown = [ensemble, vars(ensemble.members[0]), ensemble.members[0].identity, pickle.dumps(ensemble), caplog.text]
    shown += [traceback.format_exception(raised.value), (tmp_path / "e.json").read_text()]
    assert "sk-right" not in repr(shown)
    assert secret not in repr(shown)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: VLLMMember("localhost:8000", "t"), "looks like http"),
        (lambda: VLLMMember("http://me:pw@127.0.0.1", "t"), "no password"),
        (lambda: VLLMMember("http://127.0.0.1", "t", api_key="a\nb"), "API key"),
        (lambda: LlamaCppMember("http://127.0.0.1", "t", runahead=2), "Did you mean 'run_ahead'"),
        (lambda: PToco([VLLMMember("http://127.0.0.1", "t")], top_k=21), "max-logprobs"),
        (lambda: PToco([VLLMMember("http://127.0.0.1", "t")], softmax_temperature=0.5), "rescaled"),
    ],
)
def test_bad_options(build, message):
    with pytest.raises(InvalidInputError, match=message):
        build()
