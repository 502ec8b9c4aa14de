"""Ensembles over the same members: one set of passes, one budget, and no harm in closing one."""

import inspect
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ensembles import EnsembleError, PToco, QueueFullError
from ensembles.members import FakeMember, HuggingFaceMember
from ensembles.members.base import Member
from ensembles.members.wrapper import WrapperMember
from ensembles.options import CallOptions
from tests.support.fakes import GatedMember, eventually, in_flight
from tests.support.tiny import count_tokens, tiny_member

RAW = CallOptions(raw=True, max_tokens=10)


class Loaded(GatedMember):
    loaded = False

    def load(self):
        self.loaded = True

    def close(self):
        self.loaded = False


def submit(ensembles, call=RAW):
    handles = []
    for ensemble in ensembles:
        before = in_flight(ensemble)
        handles.append(ensemble.client.decode("Q", call))
        eventually(lambda: in_flight(ensemble) > before)  # noqa: B023
    return handles


def test_a_pair_and_its_members_alone_share_passes():
    a, b = GatedMember("abcde"), GatedMember("abcde")
    pair = PToco([a, b])
    handles = submit([pair, pair.subset([0]), PToco([b])])
    a.gate.set(), b.gate.set()
    assert [handle.result().text for handle in handles] == ["abcde"] * 3
    assert a.passes == b.passes == [1, 2, 2, 2, 2, 2, 1]


def test_members_named_in_separate_ensembles_share_passes_too(folders):
    with PToco(folders[:1]) as first, PToco(folders[:1]) as second:
        passes, gate = count_tokens(first.members[0]), threading.Event()
        first.members[0]._runner.model.register_forward_pre_hook(lambda *_: gate.wait(30) and None)
        handles = submit([first, second])
        gate.set()
        assert handles[0].result() == handles[1].result()
        assert len(passes) <= RAW.max_tokens + 1


def test_they_share_one_budget_in_order_of_arrival():
    member = GatedMember("abc")
    member.capacity = 60  # two short requests, with their slack
    handles = submit([PToco([member]) for _ in range(5)])
    assert len(member.planner.admitted) == 2
    member.gate.set()
    assert [handle.result().text for handle in handles] == ["abc"] * 5
    assert (max(member.passes), member.planner.admitted) == (2, {})


def test_limits_are_each_ensembles_own():
    member = GatedMember("ok")
    narrow, wide = PToco([member], max_running=1, max_queue=1), PToco([member])
    handles = submit([narrow, narrow, wide, wide])
    with pytest.raises(QueueFullError):
        narrow.generate("Q")
    assert len(member.planner.admitted) == 3
    member.gate.set()
    assert [handle.result().text for handle in handles] == ["ok"] * 4


def test_a_stuck_member_holds_up_no_unrelated_ensemble():
    stuck = GatedMember("late")
    (handle,) = submit([PToco([stuck])])
    stuck.held.wait()
    assert PToco([FakeMember("ok")]).generate("Q", timeout=20).text == "ok"
    stuck.gate.set()
    assert handle.result().text == "late"


def test_a_member_is_freed_when_its_last_user_closes():
    member = Loaded("ok", free=10**6)
    first, second = PToco([member]), PToco([WrapperMember(member)])
    with first.subset([0]) as subset:
        subset.generate("Q")
    first.close()
    assert member.loaded
    second.close()
    assert not member.loaded


def test_closing_a_parent_frees_members_once_its_subsets_are_done_with_them():
    member = Loaded("ok")
    parent = PToco([member])
    subset = parent.subset([0])
    own, other = submit([parent, subset])
    with ThreadPoolExecutor(1) as pool:
        pool.submit(parent.close)
        with pytest.raises(EnsembleError, match="closed"):
            own.result()
        assert member.loaded
        member.gate.set()
    assert other.result().text == "ok"
    eventually(lambda: not member.loaded)


def test_closing_in_mid_pass_leaves_nothing_in_a_shared_cache(folders):
    with PToco(folders[:1]) as keeper, ThreadPoolExecutor(1) as pool:
        other, held, gate = PToco(folders[:1]), threading.Event(), threading.Event()
        keeper.members[0].load()
        runner = keeper.members[0]._runner
        runner.model.register_forward_hook(lambda *_: held.set() or (gate.wait(30) and None))
        (handle,) = submit([other])
        held.wait()
        closing = pool.submit(other.close)
        eventually(lambda: handle.over)
        gate.set()
        closing.result()
        keeper.members[0].clear_cache()
        assert (runner.cache.running, runner.cache.finished, runner.planner.admitted) == ({}, [], {})


def test_a_reply_arrives_only_after_its_cache_is_released():
    member = GatedMember("ok", free=10**6)
    assert [len(member.released) for chunk in PToco([member]).stream("Q") if chunk.reply] == [1]


def test_a_member_of_weight_zero_is_neither_loaded_nor_asked_for_its_window():
    counter = tiny_member()
    counter._model.config.max_position_embeddings = 4
    ensemble, prompt = PToco([counter, FakeMember(" the fox")], weights=[0, 1]), "The quick brown fox jumps over"
    reply = ensemble.generate(prompt, raw=True)
    assert (reply.text, ensemble.window, counter._runner) == (" the fox", 8192, None)
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (len(counter._tokenizer.encode(prompt)), 2)


def test_a_wrapper_forwards_everything():
    public = {name for name in dir(Member) if not name.startswith("_")} - {"vocabulary", "shares_passes_with"}
    assert public <= vars(WrapperMember).keys()
    inner = HuggingFaceMember("org/a")
    wrapper = WrapperMember(inner)
    assert (wrapper.identity, wrapper.config(), wrapper.can_score) == (inner.identity, inner.config(), True)
    for name in filter(lambda name: inspect.isfunction(getattr(Member, name)), public):
        arguments = [object() for _ in inspect.signature(getattr(inner, name)).parameters]
        heard = []
        setattr(inner, name, lambda *given, heard=heard: heard.append(list(given)))
        getattr(wrapper, name)(*arguments)
        assert heard == [arguments]


def test_a_member_keeps_its_share_of_the_cores_while_another_rests():
    members, shares = [tiny_member(kind=kind) for kind in ("byte_level", "sentencepiece")], []
    for member in members:
        member.predict = lambda queries, share, own=member.predict: shares.append(share) or own(queries, share)
    reply = PToco(members, drafts=False).generate("The fox", raw=True, max_tokens=40, trace=True)
    assert len(shares) < 2 * len(reply.trace)
    assert set(shares) == {0.5}
    PToco(members[:1]).generate("The fox", raw=True, max_tokens=3)
    assert shares[-1] == 1
