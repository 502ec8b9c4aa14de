import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ensembles import PToco
from ensembles.members import FakeMember
from ensembles.ptoco.rules import ByteRule
from ensembles.ptoco.vote import END, PrefixRule
from tests.support.oracle import naive_winner

RULE = PrefixRule(top_k=5, threshold=0.05)


def winner(ballots, weights=None, rule=RULE, temperature=0.0, seed=0):
    groups = rule.groups(ballots, weights or [1.0] * len(ballots))
    return rule.select(ballots, groups, temperature, random.Random(seed))


def test_figure_2():
    # The paper's text gives the shape: '9' wins with 146%, and Carol rests on '96' and '98'.
    alice = FakeMember({"96": 0.55, "86": 0.45})
    bob = FakeMember({"98": 0.21, "86": 0.79})
    carol = FakeMember({"96": 0.5, "98": 0.2, "70": 0.3}, tokens=["96", "98", "70"])
    reply = PToco([alice, bob, carol]).generate("Q", trace=True)
    first, second, _ = reply.trace
    assert {group.prefix: group.score for group in first.groups} == pytest.approx({b"9": 1.46, b"8": 1.24, b"70": 0.3})
    assert (first.winner, first.rested, second.rested) == (b"9", [False] * 3, [False, False, True])
    assert second.ballots[2] == pytest.approx({b"6": 5 / 7, b"8": 2 / 7})
    assert (reply.text, reply.agreement) == ("96", pytest.approx(1 / 3))


@pytest.mark.parametrize(
    ("ballot", "carried"),
    [
        ({b"9": 0.2, b"96": 0.7}, {}),
        ({b"96": 0.3, b"98": 0.1, b"7": 0.5}, {b"6": 0.75, b"8": 0.25}),
        ({b"7": 0.9}, {}),
    ],
    ids=["has the prefix", "has only longer tokens", "diverged"],
)
def test_three_scenarios(ballot, carried):
    assert RULE.carry(ballot, b"9") == pytest.approx(carried)


@pytest.mark.parametrize(
    ("ranking", "ballot"),
    [
        ([(b"a", 0.5), (b"b", 0.05), (b"c", 0.049)], {b"a": 0.5, b"b": 0.05}),
        ([(bytes([n]), 0.1) for n in range(97, 104)], {bytes([n]): 0.1 for n in range(97, 102)}),
        ([(b" n", 0.6), (b" ", 0.29)], {b" n": 0.6}),
        ([(b" n", 0.6), (b" ", 0.3)], {b" n": 0.6, b" ": 0.3}),
        ([(b" ", 0.04), (b"b", 0.03)], {b" ": 0.04}),
        ([(END, 0.25), (END, 0.25)], {END: 0.5}),
    ],
)
def test_ballot(ranking, ballot):
    assert RULE.ballot(ranking) == ballot


def test_a_shared_favourite_wins_whole():
    assert winner([{b" the": 0.5, b" t": 0.4}, {b" the": 0.6}]) == b" the"


def test_grouping_does_not_depend_on_order():
    assert [group.prefix for group in RULE.groups([{b"96": 0.3, b"98": 0.3}, {b"9": 0.1}], [1, 1])] == [b"9"]


def test_ties_go_to_the_earlier_member_and_weights_break_them():
    ballots = [{b"b": 0.5}, {b"a": 0.5}]
    assert (winner(ballots), winner(ballots, [1, 1.1])) == (b"b", b"a")


def test_temperature_samples_groups_by_score():
    draws = [winner([{b"a": 0.75, b"b": 0.25}] * 2, temperature=1.0, seed=seed) for seed in range(1000)]
    assert draws.count(b"b") == pytest.approx(250, abs=40)


def test_the_byte_product_favours_what_nobody_rules_out():
    ballots = [{b"ax": 0.5, b"ay": 0.3, b"b": 0.2}, {b"c": 0.7, b"b": 0.3}]
    assert [winner(ballots, rule=ByteRule(5, 0.05, product)) for product in (False, True)] == [b"a", b"b"]


@pytest.mark.parametrize("rule", ["byte_mean", "byte_product"])
def test_byte_rules_ask_again_where_a_token_has_ended(rule):
    coarse = FakeMember({"12": 0.6, "13": 0.4}, tokens=["12"])
    fine = FakeMember({"12": 0.1, "13": 0.9})
    reply = PToco([coarse, fine], rule=rule).generate("Q", trace=True)
    # 0.6 carries over from "12". The 0.4 of "1" is divided by a fresh prediction, which is 0.6 to 0.4 again.
    assert reply.trace[1].ballots[0] == pytest.approx({b"2": 0.6 + 0.4 * 0.6, b"3": 0.4 * 0.4})
    assert reply.text == "13"


candidates = st.text("ab", min_size=1, max_size=3).map(str.encode) | st.just(END)
ballots = st.lists(st.dictionaries(candidates, st.floats(0.05, 1), min_size=1, max_size=5), min_size=1, max_size=4)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(ballots, st.lists(st.floats(0.1, 3), min_size=4, max_size=4))
def test_properties_of_the_vote(ballots, weights):
    weights = weights[: len(ballots)]
    groups, won = RULE.groups(ballots, weights), winner(ballots, weights)
    assert won == naive_winner(ballots, weights)
    assert any(won in ballot for ballot in ballots)
    assert not any(a is not b and a.prefix.startswith(b.prefix) for a in groups for b in groups)
    total = sum(weight * sum(ballot.values()) for ballot, weight in zip(ballots, weights, strict=True))
    assert sum(group.score for group in groups) == pytest.approx(total)
    backwards = {group.prefix: group.score for group in RULE.groups(ballots[::-1], weights[::-1])}
    assert backwards == pytest.approx({group.prefix: group.score for group in groups})
    assert all(sum(rest.values()) == pytest.approx(1) for ballot in ballots if (rest := RULE.carry(ballot, won)))
