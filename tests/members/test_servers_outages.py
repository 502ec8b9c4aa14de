"""Servers that are dead, hung or only slow, and forks."""

import gc
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ensembles import MemberUnavailableError, PToco
from ensembles.members import FakeMember, VLLMMember
from ensembles.members.base import Query
from ensembles.members.servers import health
from ensembles.members.servers import pool as connection_pool
from tests.members.test_servers import faults
from tests.support.fakes import eventually

FOREVER = 3600
OVERLOADED = (503, b"", {})


@pytest.fixture
def connect(server, folders):
    members = []

    def connected(**options):
        members.append(VLLMMember(server.url, folders[0], **{"timeout": FOREVER, "retry_for": FOREVER, **options}))
        ask(members[-1])
        return members[-1]

    yield connected
    for member in members:
        member.close()


@pytest.fixture
def pool():
    pool = ThreadPoolExecutor(4)
    yield pool
    pool.shutdown(wait=False)


@pytest.fixture
def gate():
    gate = threading.Event()
    yield gate
    gate.set()


def ask(member, sequence=0, token=70):
    return member.predict([Query([token], 5, sequence=sequence)])[0].tops


def hang(server, gate):
    server.fault = lambda: gate.wait(FOREVER) and None


def start(pool, member, server, sequence):
    """Returns once the server has the query."""
    before = server.completions
    future = pool.submit(ask, member, sequence)
    eventually(lambda: server.completions > before)
    return future


def give_up(member, sequence, future):
    member.abandon(sequence)
    assert isinstance(future.exception(30), MemberUnavailableError)
    member.release(sequence)


def probers(server):
    return [thread for thread in threading.enumerate() if thread.name == f"ensembles: probe {server.url}"]


def test_a_dead_server_is_remembered_though_the_first_request_was_given_up(connect, server, pool):
    member = connect()
    expected = ask(member)
    server.stop()
    first = pool.submit(ask, member, 1)
    eventually(lambda: any(request.has_failed for request in member._pool._requests))
    give_up(member, 1, first)
    for later in (lambda: member.window, lambda: ask(member, 2)):
        assert "ConnectError" in str(pool.submit(later).exception(30))
    server.start()
    assert ask(member) == expected
    eventually(lambda: not probers(server))


def test_a_cancel_during_a_restart_leaves_the_other_requests_their_retries(connect, server, pool):
    member = connect()
    expected = ask(member)
    server.stop()
    futures = [pool.submit(ask, member, sequence) for sequence in (1, 2)]
    eventually(lambda: sum(request.has_failed for request in member._pool._requests) == 2)
    give_up(member, 1, futures[0])
    eventually(lambda: member._pool._health.failure)
    server.start()
    assert futures[1].result(30) == expected


def test_requests_that_are_retrying_share_the_wait_of_the_first_to_run_out(connect, server, pool):
    member = connect()
    server.fault = lambda: OVERLOADED
    patient = start(pool, member, server, 1)
    eventually(lambda: member._pool._requests[0].has_failed)
    member._pool._retry_for = 0
    with pytest.raises(MemberUnavailableError, match="503"):
        ask(member, 2)
    assert "503" in str(patient.exception(30))


def test_one_failure_does_not_end_a_request_that_is_being_answered(connect, server, pool, gate):
    member = connect(retry_for=0)
    expected = ask(member)
    hang(server, gate)
    slow = start(pool, member, server, 1)
    faults(server, OVERLOADED)
    with pytest.raises(MemberUnavailableError, match="503"):
        ask(member, 2)
    gate.set()
    assert slow.result(30) == expected


@pytest.mark.parametrize("given_up", [False, True])
def test_only_the_first_request_waits_for_a_hung_server(given_up, connect, server, pool, gate, monkeypatch):
    monkeypatch.setattr(connection_pool, "SUSPICIOUS_SECONDS", 0)
    member = connect(timeout=1, retry_for=0)
    expected = ask(member)
    hang(server, gate)
    first = start(pool, member, server, 1)
    if given_up:
        give_up(member, 1, first)
    eventually(lambda: member._pool._health.failure)
    with pytest.raises(MemberUnavailableError, match="Timeout"):
        _ = member.window
    with pytest.raises(MemberUnavailableError, match="Timeout"):
        ask(member, 2, token=99)
    assert server.last_body["prompt"] != [99]
    faults(server)
    eventually(lambda: not probers(server))  # it recovers with no request to show it
    assert ask(member) == expected


def test_a_slow_server_is_not_taken_for_down(connect, server, pool, gate, monkeypatch):
    monkeypatch.setattr(connection_pool, "SUSPICIOUS_SECONDS", 0)
    monkeypatch.setattr(connection_pool, "QUICK_PROBE_SECONDS", 0.01)
    member = connect()
    expected = ask(member)
    hang(server, gate)
    give_up(member, 1, start(pool, member, server, 1))
    failed, send_probe = threading.Event(), member._pool._send_probe
    monkeypatch.setattr(member._pool, "_send_probe", lambda *arguments: (send_probe(*arguments), failed.set()))
    second = pool.submit(ask, member, 2)
    assert failed.wait(30)
    gate.set()
    assert second.result(30) == expected


def test_an_ordinary_cancel_costs_no_probe(connect, server, pool, gate, monkeypatch):
    monkeypatch.setattr(connection_pool, "SUSPICIOUS_SECONDS", FOREVER)
    member = connect()
    hang(server, gate)
    give_up(member, 1, start(pool, member, server, 1))
    assert (probers(server), member.window, server.completions) == ([], 256, 2)


def test_stuck_requests_do_not_keep_a_recovered_server_unused(connect, server, pool, gate, monkeypatch):
    monkeypatch.setattr(connection_pool, "SUSPICIOUS_SECONDS", 0)
    member = connect()
    expected = ask(member)
    hang(server, gate)
    give_up(member, 1, start(pool, member, server, 1))
    eventually(lambda: server.completions == 4)  # the probe is stuck as well
    faults(server)
    assert pool.submit(ask, member, 2).result(30) == expected
    eventually(lambda: not probers(server))


def test_abandoning_spares_other_sequences_and_covers_a_query_about_to_begin(connect, server, pool, gate):
    member = connect()
    expected = ask(member)
    hang(server, gate)
    other = start(pool, member, server, 1)
    member.abandon(2)
    with pytest.raises(MemberUnavailableError, match="given up"):
        ask(member, 2)
    member.release(2)
    gate.set()
    assert other.result(30) == ask(member, 2) == expected


@pytest.mark.parametrize("state", ["dead", "hung"])
def test_the_others_continue_after_one_request_has_timed_out(state, connect, server, gate):
    member = connect()
    ensemble = PToco([FakeMember("ok"), member], weights=[9, 1], on_member_error="continue")
    server.stop() if state == "dead" else hang(server, gate)
    with pytest.raises(TimeoutError):
        ensemble.generate("Q", timeout=2)
    reply = ensemble.generate("Q", timeout=2)
    assert (reply.text, [dropout.member for dropout in reply.dropped]) == ("ok", [member.name])


@pytest.mark.parametrize("closed", [True, False])
def test_probing_ends_on_close_and_with_the_member(closed, server, folders, monkeypatch):
    monkeypatch.setattr(health, "PAUSE_SECONDS", FOREVER if closed else 0.01)
    member = VLLMMember(server.url, folders[0], retry_for=0)
    server.stop()
    with pytest.raises(MemberUnavailableError):
        ask(member)
    assert len(probers(server)) == 1
    if closed:
        member.close()
        assert not probers(server)
    del member
    gc.collect()
    eventually(lambda: not probers(server))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_has_its_own_sockets_and_locks_and_leaves_its_parents_alone(connect, server, pool, gate):
    member = connect()
    expected = ask(member)
    hang(server, gate)
    under_way = start(pool, member, server, 1)
    faults(server)
    ask(member)  # one connection is busy and one idle
    held, forked = threading.Event(), threading.Event()

    def hold_the_lock():
        with member._pool._changed:
            held.set()
            forked.wait(30)

    def in_child():
        assert ask(member) == expected
        member.abandon(1)
        member.close()

    pool.submit(hold_the_lock)
    held.wait(30)
    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    child.start()
    forked.set()
    child.join(30)
    gate.set()
    assert (child.exitcode, under_way.result(30), ask(member)) == (0, expected, expected)
    assert server.connections == 3
