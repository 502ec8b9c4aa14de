"""`ensembles serve` as a process, and `load`."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import openai
import pytest
from typer.testing import CliRunner

from ensembles import MemberUnavailableError, Pedal, PToco
from ensembles.cli import app
from ensembles.members import FakeMember
from tests.pedal.tasks import bag_of_words, tickets
from tests.support.fakes import eventually
from tests.support.serving import asking

# Its member stops after two tokens, until a line comes on standard input.
PROGRAM = """
import os, threading
from ensembles import PToco
from ensembles.cli import app
from tests.support.fakes import GatedMember

member = GatedMember("Paris", free=2)
threading.Thread(target=lambda: os.read(0, 1) and member.gate.set(), daemon=True).start()
app(obj=lambda models, weights: PToco([member]))
"""


class Loading(FakeMember):
    loads = 0

    def __init__(self, name, error=None, remote=False):
        super().__init__("card", name=name)
        self.error, self.connections = error, int(remote)

    def load(self):
        self.loads += 1
        if self.error:
            raise self.error


@contextlib.contextmanager
def terminated_in_mid_stream(*flags):
    command = [sys.executable, "-c", PROGRAM, "serve", "-m", "fake", "--port", "0", *flags]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    environment = os.environ | {"ENSEMBLES_API_KEY": "sesame"}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], env=environment, **pipes) as process:
        try:
            assert "Loading fake" in process.stdout.readline()
            url, port = re.search(r"http://127.0.0.1:(\d+)/v1", process.stdout.readline()).group(0, 1)
            with openai.OpenAI(base_url=url, api_key="sesame", max_retries=0) as client:
                with pytest.raises(openai.AuthenticationError):
                    client.with_options(api_key="barley").models.list()
                chunks = client.chat.completions.create(**asking(stream=True))
                process.send_signal(signal.SIGTERM)
                eventually(lambda: socket.socket().connect_ex(("127.0.0.1", int(port))))
                yield process, (chunk.choices[0].delta.content or "" for chunk in chunks)
            assert (process.wait(30), process.stdout.read()) == (-signal.SIGTERM, "")
        finally:
            process.kill()


def test_sigterm_lets_a_running_request_finish():
    with terminated_in_mid_stream() as (process, texts):
        print(file=process.stdin, flush=True)
        assert "".join(texts) == "Paris"


def test_sigterm_ends_a_request_that_outlasts_the_grace():
    with terminated_in_mid_stream("--grace", "0") as (_, texts), pytest.raises(openai.APIError, match="shutting down"):
        list(texts)


def serve(member, *flags):
    return CliRunner().invoke(app, ["serve", "-m", "x", "--port", "0", *flags], obj=lambda *_: PToco([member]))


def test_a_model_that_cannot_load_ends_the_command():
    result = serve(Loading("big", MemberUnavailableError("out of memory")))
    assert (result.exit_code, result.stderr.splitlines()[-1]) == (1, "Error: big failed: out of memory")


@pytest.mark.parametrize(
    ("flags", "refusal"),
    [
        ([], None),
        (["--host", "localhost"], None),
        (["--host", "0.0.0.0"], "--no-api-key if that is"),
        (["--host", "::"], "--no-api-key if that is"),
        (["--host", ""], "--no-api-key if that is"),
        (["--host", "0.0.0.0", "--allow-host", "llm.example.com"], "--no-api-key if that is"),
        (["--host", "0.0.0.0", "--api-key", "k"], None),
        (["--host", "0.0.0.0", "--no-api-key"], None),
        (["--host", "0.0.0.0", "--api-key", ""], "API key is empty"),
        (["--api-key", "k", "--no-api-key"], "Leave one out"),
    ],
)
def test_a_public_address_needs_a_key_or_the_flag(monkeypatch, flags, refusal):
    monkeypatch.delenv("ENSEMBLES_API_KEY", raising=False)
    monkeypatch.setattr("ensembles.server.process.Server", server := Mock())  # so that no socket is ever opened
    result = serve(Loading("a"), *flags)
    assert (result.exit_code, server.called) == ((1, False) if refusal else (0, True))
    assert (refusal or "") in result.stderr


def test_load_reports_each_member_that_votes():
    members, steps = [Loading("a"), Loading("b"), Loading("c")], []
    ensemble = PToco(members, weights=[1, 0, 1])
    assert ensemble.load(lambda *step: steps.append(step)) is ensemble
    assert steps == [("Loading a", 0, 1), ("Loading a", 1, 1), ("Loading c", 0, 1), ("Loading c", 1, 1)]
    assert [(member.loads, member.prompts) for member in members] == [(1, []), (0, []), (1, [])]


def test_load_does_without_a_server_only_if_the_ensemble_can():
    down = Loading("far", MemberUnavailableError("down"), remote=True)
    PToco([down, Loading("a")], on_member_error="continue").load()
    for ensemble in (PToco([down, Loading("a")]), PToco([down], on_member_error="continue")):
        with pytest.raises(MemberUnavailableError, match="far failed"):
            ensemble.load()


def test_a_pedal_loads_every_model_and_embeds_its_rows(tmp_path):
    members = [Loading(name) for name in ("model", "judge", "stronger")]
    Pedal(members[0], judge=members[1], min_confidence=0.5, escalate_to=Pedal(members[2])).load()
    assert all(member.loads for member in members)

    def model(messages):
        return "card"

    def embedder(texts):
        embedded.extend(texts)
        return bag_of_words(texts)

    embedded = []
    Pedal(model).fit(tickets(45), embedder=bag_of_words).save_config(tmp_path / "fitted.json")
    fitted = Pedal.from_config(tmp_path / "fitted.json", models=model, embedder=embedder).load()
    assert sorted(embedded) == sorted(row.question for row in fitted.labelled) != []


def test_a_teacher_without_a_threshold_ends_the_command():
    result = serve(Loading("a"), "--escalate-to", "large")
    assert (result.exit_code, "below min_confidence or min_accuracy" in result.stderr) == (1, True)
