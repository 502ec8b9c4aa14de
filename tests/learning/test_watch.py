import random

from ensembles.learning.watch import Watch


def after(watch, count, *, checked=True, agreed=None, unknown=None):
    for _ in range(count):
        watch = watch.after(checked=checked, agreed=agreed, unknown=unknown, target=0.95)
    return watch


def test_the_share_that_is_checked_falls_to_its_floor():
    assert [Watch(checks=checks).check_share(0.05) for checks in (0, 600, 5000)] == [1, 0.5, 0.05]


def test_fits_grow_further_apart_and_are_close_again_after_a_shift():
    assert [Watch(answers=answers).is_due(0) for answers in (99, 100)] == [False, True]
    assert [Watch(answers=answers).is_due(1000) for answers in (1499, 1500)] == [False, True]
    assert [Watch(answers=answers, shifted_at=1100).is_due(1000) for answers in (1199, 1200)] == [False, True]


def test_a_run_of_disagreements_is_a_shift_however_long_the_good_record():
    steady = after(Watch(), 1000, agreed=True)
    assert after(steady, 2, agreed=False).shifts == 0
    assert after(steady, 3, agreed=False) == Watch(answers=1003, shifted_at=1003, shifts=1)


def test_new_labels_are_a_shift_even_among_questions_that_were_escalated():
    steady = after(Watch(), 300, unknown=False)
    assert after(steady, 2, checked=False, unknown=True).shifts == 0
    assert after(steady, 3, checked=False, unknown=True).shifts == 1


def test_traffic_that_keeps_the_promise_with_a_trickle_of_new_answers_raises_no_alarm():
    rng, watch = random.Random(0), Watch()
    for _ in range(1000):
        watch = after(watch, 1, agreed=rng.random() < 0.975, unknown=rng.random() < 0.2)
    assert watch.shifts == 0
