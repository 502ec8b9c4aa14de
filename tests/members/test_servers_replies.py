"""Replies that must not be believed, waited for or repeated."""

import html
import json
import logging
import pickle
import time
import traceback
from urllib.parse import quote as percent_encode

import pytest
from pydantic import SecretStr

from ensembles import MemberError, MemberUnavailableError, PToco
from ensembles.members import HuggingFaceMember, LlamaCppMember, VLLMMember
from ensembles.members.base import Query
from ensembles.members.servers import connection
from ensembles.members.servers.quoting import quote
from tests.members.test_servers import faults, kinds

KEY = "sk-Ab/Cd+Ef&Gh<Ij'Kl\"Mn\\Op="
QUERY = [Query([70], 5)]


def listing(*tokens):
    """A reply that both kinds of member can read."""
    step = {"id": tokens[0], "top_logprobs": [{"id": token, "logprob": -1} for token in tokens]}
    logprobs = {"tokens": [f"token_id:{tokens[0]}"], "top_logprobs": [{f"token_id:{token}": -1 for token in tokens}]}
    return 200, {"tokens": tokens[:1], "completion_probabilities": [step], "choices": [{"logprobs": logprobs}]}, {}


@kinds
@pytest.mark.parametrize("change", ["weights", "tokenizer"])
@pytest.mark.parametrize("behind_a_proxy", [False, True])
def test_a_server_that_comes_back_with_another_model_is_refused(kind, change, behind_a_proxy, server, folders):
    member = kind(server.url, folders[0])
    expected, original = member.predict(QUERY), (server.weights, server.member)
    if behind_a_proxy:
        faults(server, (502, b"", {}))
    else:
        server.stop()
        server.start()
    if change == "weights":
        server.weights = "/models/second"
    else:
        server.member = HuggingFaceMember(folders[1])
    for _ in range(2):
        with pytest.raises(
            MemberError, match="second in place of first" if change == "weights" else "another tokenizer"
        ):
            member.predict(QUERY)
    server.weights, server.member = original
    assert member.predict(QUERY) == expected


@kinds
def test_a_restart_may_change_the_window_and_the_folder_and_after_close_the_model(kind, server, folders):
    member = kind(server.url, folders[0])
    expected = member.predict(QUERY)
    server.stop()
    server.window, server.weights = 100, "/elsewhere/first"
    server.start()
    assert (member.predict(QUERY), member.window) == (expected, 100)
    member.close()
    server.weights = "/models/second"
    assert member.predict(QUERY) == expected


@kinds
def test_ids_beyond_the_tokenizer_pass_only_as_padding(kind, server, folders):
    member = kind(server.url, folders[0])
    size = member.vocabulary.size
    faults(server, listing(70, size + 60))
    assert [token for token, _ in member.predict(QUERY)[0].tops[0]] == [70, size + 60]
    for tokens in [(70, 10**9), (70, -1), (size,)]:
        faults(server, listing(*tokens))
        with pytest.raises(MemberError, match=f"token id {tokens[-1]}, but its tokenizer has {size}"):
            member.predict(QUERY)
    faults(server, listing(70.5))
    with pytest.raises(MemberError, match="malformed"):
        member.predict(QUERY)


@pytest.mark.parametrize("start", [b"X-Slow: ", b"Content-Length: 99999\r\n\r\n", b"\r\n{}"])
def test_timeout_bounds_a_reply_that_drips(start, server, folders):
    def drip(client):
        client.sendall(b"HTTP/1.1 200 OK\r\n" + start)
        while True:
            client.sendall(b" ")
            time.sleep(0.05)

    faults(server, drip)
    member = VLLMMember(server.url, folders[0], timeout=1, retry_for=0)
    with pytest.raises(MemberUnavailableError, match="no whole reply from /v1/completions within 1 seconds"):
        member.predict(QUERY)
    member.close()


@pytest.mark.parametrize(("status", "message"), [(200, "larger than 16 MiB"), (400, "HTTP 400")])
def test_an_endless_reply_is_cut_short(status, message, server, folders):
    def flood(client):
        client.sendall(b"HTTP/1.1 %d X\r\n\r\n" % status)
        for _ in range(4):
            client.sendall(b"x" * connection.LARGEST_REPLY)

    faults(server, flood)
    with pytest.raises(MemberError, match=message) as raised:
        VLLMMember(server.url, folders[0]).predict(QUERY)
    assert len(str(raised.value)) < 500


@pytest.mark.parametrize(
    "escape",
    [
        str,
        lambda key: json.dumps(key)[1:-1].replace("/", "\\/"),
        lambda key: json.dumps(json.dumps(key)[1:-1])[1:-1],
        lambda key: "".join(f"\\u{ord(character):04X}" for character in key),
        lambda key: repr(key.encode("utf-16-le"))[2:-1],
        lambda key: percent_encode(percent_encode(key, safe="")),
        lambda key: html.escape(percent_encode(html.escape(key))),
        lambda key: key[:12],
    ],
)
def test_a_key_is_hidden_in_any_escaping(escape):
    assert quote(f"bad:\n{escape(KEY)} \x1b!", KEY) == "bad: [API key] !"


def test_a_short_key_is_hidden_only_as_a_word():
    assert quote("Bearer x: exceed_context_size_error", "x") == "Bearer [API key]: exceed_context_size_error"


@pytest.mark.parametrize(
    "answer",
    [
        (200, b"Acc\xe8s refus\xe9: sk-SECRET-1" + b"." * 10**5, {}),
        (200, b"[" * 10**5, {}),
        (500, b"." * 395 + b"sk-SECRET-1", {}),
        listing("sk-SECRET-1" + "." * 10**5),
        lambda client: client.sendall(b"sk-SECRET-1\r\n\r\n"),
    ],
    ids=["not JSON", "too deep", "at the cut", "as an id", "not HTTP"],
)
def test_errors_quote_little_and_no_key(answer, server, folders):
    faults(server, answer)
    member = VLLMMember(server.url, folders[0], api_key="sk-SECRET-1", retry_for=0)
    with PToco([member]) as ensemble, pytest.raises(MemberError) as raised:
        ensemble.generate("Q")
    assert len(str(raised.value)) < 700
    assert "sk-S" not in "".join(traceback.format_exception(raised.value))


def test_a_key_may_be_a_secret_string(server, folders):
    server.api_key = "right"
    assert LlamaCppMember(server.url, folders[0], api_key=SecretStr("right")).window == 256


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
