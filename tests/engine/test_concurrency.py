"""Concurrency. Gates order the events, so that nothing here depends on timing."""

import asyncio
import gc
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ensembles import EnsembleError, InvalidInputError, MemberError, MemberUnavailableError, PToco, QueueFullError
from ensembles import RequestTimeoutError as Timeout
from ensembles.engine.handle import Handle
from ensembles.members import FakeMember
from tests.support.fakes import GatedMember, eventually, in_flight

LONG = "x" * 200


def echo(prompt):
    return prompt.upper()


def test_first_text_arrives_early_and_closing_stops_the_work():
    member = GatedMember(LONG, free=1)
    ensemble = PToco([member])
    stream = ensemble.stream("Q")
    assert next(stream).text == "x"
    member.held.wait()
    stream.close()
    member.gate.set()
    eventually(lambda: member.released)
    assert len(member.passes) == 2


async def test_the_loop_runs_during_a_pass_and_cancelling_stops_the_work():
    member = GatedMember(LONG)
    task = asyncio.create_task(PToco([member]).agenerate("Q"))
    await asyncio.to_thread(member.held.wait)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    member.gate.set()
    eventually(lambda: member.released)
    assert member.passes == [1]


@pytest.mark.parametrize("through", ["batch", "threads", "asyncio"])
def test_concurrent_requests_share_passes(through):
    member = GatedMember(echo)
    ensemble, prompts = PToco([member]), [f"prompt {n}" for n in range(8)]
    with ThreadPoolExecutor(9) as pool:
        run = {
            "batch": lambda: ensemble.generate_many(prompts, raw=True),
            "threads": lambda: list(pool.map(lambda prompt: ensemble.generate(prompt, raw=True), prompts)),
            "asyncio": lambda: asyncio.run(ensemble.agenerate_many(prompts, raw=True)),
        }
        replies = pool.submit(run[through])
        eventually(lambda: in_flight(ensemble) == 8)
        member.gate.set()
        assert [reply.text for reply in replies.result()] == [prompt.upper() for prompt in prompts]
    assert max(member.passes) == 8
    assert len(member.passes) <= len("prompt 0") + 2


def test_members_run_at_the_same_time():
    meeting = threading.Barrier(2, timeout=30)
    members = [FakeMember(lambda _: f"{meeting.wait() < 2}") for _ in range(2)]
    assert PToco(members).generate("Q").text == "True"


def test_requests_wait_for_the_cache_budget():
    member = GatedMember("abc", free=10**6)
    member.capacity = 60  # two short requests, with their slack
    replies = PToco([member]).generate_many(["Q"] * 6 + ["Q" * 50], raw=True, max_tokens=10)
    assert [reply.text for reply in replies] == ["abc"] * 7
    assert max(member.passes) <= 2


def test_a_full_queue_refuses_at_once_but_a_batch_of_any_size_runs():
    member = GatedMember("ok")
    ensemble = PToco([member], max_running=1, max_queue=2)
    with ThreadPoolExecutor(3) as pool:
        accepted = [pool.submit(ensemble.generate, "Q") for _ in range(3)]
        eventually(lambda: in_flight(ensemble) == 3)
        with pytest.raises(QueueFullError, match="max_queue"):
            ensemble.generate("Q")
        member.gate.set()
    assert [future.result().text for future in accepted] == ["ok"] * 3
    assert len(ensemble.generate_many(["Q"] * 30)) == len(asyncio.run(ensemble.agenerate_many(["Q"] * 30))) == 30


def failing(error):
    def reply(prompt):
        if "bad" in prompt:
            raise error
        return "ok"

    return FakeMember(reply, name="shaky")


@pytest.mark.parametrize("error", [RuntimeError("boom"), SystemExit("boom")])
def test_an_exception_in_a_member_reaches_the_caller(error):
    ensemble = PToco([FakeMember("ok"), failing(error)], on_member_error="continue")
    with pytest.raises(MemberError, match=r"shaky.*boom"):
        ensemble.generate("bad")
    assert ensemble.generate("good").text == "ok"


async def test_one_bad_prompt_fails_alone():
    ensemble, prompts = PToco([failing(KeyError("boom"))]), ["good", "", "bad", "good"]
    for results in (
        ensemble.generate_many(prompts, return_exceptions=True),
        await ensemble.agenerate_many(prompts, return_exceptions=True),
    ):
        assert [getattr(result, "text", type(result)) for result in results] == [
            "ok",
            InvalidInputError,
            MemberError,
            "ok",
        ]
    with pytest.raises(InvalidInputError):
        ensemble.generate_many(prompts)


def test_an_unavailable_member_drops_out_only_on_request():
    members = [failing(MemberUnavailableError("out of memory")), FakeMember("alone")]
    with pytest.raises(MemberUnavailableError, match="shaky"):
        PToco(members).generate("bad")
    ensemble = PToco(members, weights=[2, 1], on_member_error="continue")
    reply = ensemble.generate("bad")
    assert (reply.text, reply.dropped[0].member, reply.dropped[0].round) == ("alone", "shaky", 0)
    assert ensemble.generate("good").text == "ok"
    with pytest.raises(MemberUnavailableError):
        PToco(members[:1], on_member_error="continue").generate("bad")


def test_a_time_limit_holds_while_a_member_is_stuck():
    member = GatedMember("ok")
    ensemble = PToco([member])
    with pytest.raises(Timeout, match=r"timeout=0\.05"):
        ensemble.generate("Q", timeout=0.05)
    member.gate.set()
    assert ensemble.generate("Q").text == "ok"


def test_close_fails_running_requests_frees_threads_and_leaves_it_usable():
    member = GatedMember("ok", name="closing")
    ensemble = PToco([member])
    with ThreadPoolExecutor(2) as pool:
        running = pool.submit(ensemble.generate, "Q")
        member.held.wait()
        closing = pool.submit(ensemble.close)
        with pytest.raises(EnsembleError, match="closed"):
            running.result()
        member.gate.set()
        closing.result()
    assert "ensembles: closing" not in [thread.name for thread in threading.enumerate()]
    assert member.released
    assert ensemble.generate("Q").text == "ok"


@pytest.mark.parametrize(("ending", "status"), [("pass", 0), ("os.kill(os.getpid(), 2); list(stream)", -2)])
def test_exit_and_ctrl_c_do_not_hang(ending, status):
    program = f"""
import os, signal
signal.signal(2, signal.default_int_handler)
from ensembles import PToco
from ensembles.members import FakeMember
stream = PToco([FakeMember("x" * 10**6, window=10**7)]).stream("Q", max_tokens=10**6)
next(stream)
{ending}
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=60, capture_output=True).returncode == status


def test_close_ends_a_batch_rather_than_starting_again():
    member = GatedMember("ok")
    ensemble = PToco([member], max_running=1)
    with ThreadPoolExecutor(2) as pool:
        batch = pool.submit(ensemble.generate_many, ["Q"] * 6, return_exceptions=True)
        eventually(lambda: in_flight(ensemble) == 2)
        pool.submit(ensemble.close)
        assert [type(result) for result in batch.result()] == [EnsembleError] * 6
        member.gate.set()


def test_a_batch_holds_only_its_window_and_keeps_its_replies_when_closed():
    member = GatedMember("", free=1)
    ensemble = PToco([member], max_running=1)
    before = live_handles()
    with ThreadPoolExecutor(2) as pool:
        batch = pool.submit(ensemble.generate_many, ["Q"] * 1000, return_exceptions=True)
        member.held.wait()
        assert live_handles() - before < 10
        pool.submit(ensemble.close)
        first, *rest = batch.result()
        member.gate.set()
    assert (first.finish_reason, len(rest), {"closed" in str(error) for error in rest}) == ("stop", 999, {True})


def live_handles():
    return sum(type(one) is Handle for one in gc.get_objects())


@pytest.mark.parametrize("prompts", ["Q", {"role": "user", "content": "Q"}, None])
def test_a_batch_is_a_list(prompts):
    with pytest.raises(InvalidInputError, match="For one prompt, use generate"):
        PToco([FakeMember("ok")]).generate_many(prompts)


def test_a_forked_child_starts_its_own_worker():
    program = """
import os, signal
from ensembles import PToco
from ensembles.members import FakeMember
ensemble = PToco([FakeMember("ok")])
ensemble.generate("Q")
if os.fork():
    os.wait()
else:
    signal.alarm(30)
    print(ensemble.generate("Q").text)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "ok\n"


async def test_a_batch_that_is_being_prepared_leaves_the_loops_own_threads_free():
    member = GatedMember("ok", free=10**6)
    member.load = lambda: member.held.set() or member.gate.wait(30)
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    work = asyncio.gather(PToco([member]).agenerate("Q"), PToco([member]).agenerate_many(["Q"] * 8))
    await asyncio.to_thread(member.held.wait)
    assert await asyncio.to_thread(member.gate.is_set) is False
    member.gate.set()
    one, many = await work
    assert many == [one] * 8


def test_only_one_request_waits_for_a_server_that_does_not_connect():
    class Slow(FakeMember):
        connections, looks, gate = 1, 0, threading.Event()

        @property
        def window(self):
            self.looks += 1
            return self.gate.wait(30) and 99

    server = Slow("ok")
    ensemble = PToco([FakeMember("ok"), server], on_member_error="continue")
    replies = [ensemble.generate("Q", timeout=2), *ensemble.generate_many(["Q"] * 3)]
    assert ([len(reply.dropped) for reply in replies], server.looks) == ([1] * 4, 1)
    server.gate.set()
    eventually(lambda: not ensemble.generate("Q").dropped)
