"""A forked child takes no thread, lock or request of its parent's for alive."""

import os
import signal
import threading

import pytest
import torch

from ensembles import EnsembleError, MemberError, PToco
from ensembles.runtime import forks
from ensembles.runtime.torch.runner import MPS_GATE, is_out_of_memory
from ensembles.runtime.torch.stepwise import StepwiseRunner
from tests.support.fakes import GatedMember
from tests.support.tiny import tiny_member

CALL = {"raw": True, "max_tokens": 6}


def in_child(work):
    """What `work` returns or raises in a forked child, as text."""
    reader, writer = os.pipe()
    if not (pid := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            os.write(writer, str(work()).encode())
        except EnsembleError as error:
            os.write(writer, f"{type(error).__name__}: {error}".encode())
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader, encoding="utf-8") as output:
        text = output.read()
    os.waitpid(pid, 0)
    return text


def test_a_child_forked_during_a_pass_answers_as_its_parent_does(monkeypatch):
    monkeypatch.setattr(forks, "LONGEST_WAIT", 0.01)
    member, held, gate, parent = (
        tiny_member(cache_bytes=10_000, capture=True),
        threading.Event(),
        threading.Event(),
        os.getpid(),
    )
    ensemble = PToco([member])
    expected = ensemble.generate("The fox", **CALL).text

    def hold(*_):
        held.set()
        assert os.getpid() != parent or gate.wait(60)

    member._runner.model.register_forward_pre_hook(hold)
    thread = threading.Thread(target=ensemble.generate, args=("The dog",), kwargs=CALL)
    thread.start()
    held.wait()
    assert in_child(lambda: ensemble.generate("The fox", **CALL).text) == expected
    gate.set()
    thread.join()
    assert ensemble.generate("The fox", **CALL).text == expected


def test_a_child_can_load_weights_after_its_parent_has_used_torchs_threads(folders):
    torch.ones(2000, 2000).sum()
    with PToco(folders) as ensemble:
        assert in_child(lambda: ensemble.generate("The fox", **CALL).text) == ensemble.generate("The fox", **CALL).text


def test_a_stream_begun_in_the_parent_fails_in_the_child_and_goes_on_in_the_parent():
    member = GatedMember("abc", free=1)
    stream = PToco([member]).stream("Q")
    next(stream)
    assert "began before the process forked" in in_child(lambda: list(stream))
    member.gate.set()
    assert list(stream)[-1].reply.text == "abc"


def test_a_device_that_cannot_survive_a_fork_says_so_at_once():
    member = tiny_member(capture=True)
    member.load()
    member._runner.device = torch.device("cuda:0")
    refusal = in_child(lambda: PToco([member]).generate("Q"))
    assert refusal.startswith(MemberError.__name__)
    assert all(part in refusal for part in (member.name, "cuda:0", "spawn"))


def test_all_members_on_mps_take_turns(monkeypatch):
    model = tiny_member()._model
    monkeypatch.setattr(type(model), "device", torch.device("mps"))
    assert StepwiseRunner(model)._gate is StepwiseRunner(model)._gate is MPS_GATE


@pytest.mark.parametrize(
    ("message", "expected"),
    [("MPS backend out of memory (MPS allocated: 9 GiB)", True), ("can't allocate memory", True), ("shapes", False)],
)
def test_out_of_memory_as_a_plain_runtime_error(message, expected):
    assert is_out_of_memory(RuntimeError(message)) == expected
