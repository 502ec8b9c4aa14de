import itertools
import random

import pytest

from ensembles.learning.watch import Watch


def after(watch, count, *, agreed=None, unknown=None, target=0.95):
    for _ in range(count):
        watch = watch.after(checked=True, agreed=agreed, unknown=unknown, target=target)
    return watch


def checks_until_a_shift(seed, agreement, most, unknown=0.2):
    """After a good record, in which a fifth of the teacher's answers were new."""
    rng, watch = random.Random(seed), Watch()
    for _ in range(200):
        watch = after(watch, 1, agreed=True, unknown=rng.random() < 0.2)
    for count in range(most):
        watch = after(watch, 1, agreed=rng.random() < agreement, unknown=rng.random() < unknown)
        if watch.shifts:
            return count
    return None


def test_every_question_is_checked_at_first_then_ever_fewer_and_all_again_after_a_shift():
    watches = list(itertools.accumulate(range(30), lambda watch, _: after(watch, 50, agreed=True), initial=Watch()))
    shares = [watch.check_share(0.05) for watch in watches]
    assert shares == sorted(shares, reverse=True)
    assert (shares[0], shares[-1]) == (1, 0.05)
    assert after(watches[-1], 3, agreed=False).check_share(0.05) == 1


@pytest.mark.parametrize("shifted_at", [0, 7000])
def test_fits_come_soon_after_a_start_or_a_shift_and_then_ever_further_apart(shifted_at):
    fits = [shifted_at]
    for answers in range(shifted_at, shifted_at + 50_000):
        if Watch(answers, shifted_at).is_due(fits[-1]):
            fits.append(answers)
    gaps = [later - earlier for earlier, later in itertools.pairwise(fits)]
    assert gaps == sorted(gaps)
    assert (gaps[0], gaps[-1]) == (100, 5000)
    assert len(gaps) < 25


@pytest.mark.parametrize(("target", "run"), [(0.95, 3), (0.8, 6), (0.5, 13)])
def test_the_shortest_run_of_errors_that_chance_gives_once_in_five_thousand_is_a_shift(target, run):
    """One in 20 three times running is 1 in 8,000, one in 5 six times is 1 in 15,625, and 13 heads 1 in 8,192."""
    steady = after(Watch(), 500, agreed=True, target=target)
    assert [after(steady, count, agreed=False, target=target).shifts for count in (run - 1, run)] == [0, 1]


@pytest.mark.parametrize("seed", range(5))
def test_a_broken_promise_or_a_flood_of_new_answers_is_noticed_and_a_kept_promise_is_left_alone(seed):
    assert checks_until_a_shift(seed, agreement=0.7, most=100) is not None
    assert checks_until_a_shift(seed, agreement=1, most=30, unknown=0.95) is not None
    assert checks_until_a_shift(seed, agreement=0.98, most=500) is None
