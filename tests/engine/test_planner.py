"""Admission, chunking and caching, with no model: memory here is only a size."""

import random

from ensembles.runtime.planner import SLACK, CachingPlanner
from ensembles.runtime.queries import Query
from ensembles.runtime.spans import Span


class Ledger:
    def __init__(self):
        self.held = 0

    def allocate(self, size, source, length):
        self.held += size
        return size

    def free(self, size):
        self.held -= size


def run_pass(planner, queries):
    """How many tokens it computed for each query."""
    plan = planner.next_pass(queries)
    with planner.spans(list(plan.values())) as spans:
        return {index: len(span.tokens) for index, span in zip(plan, spans, strict=True)}


def test_sequences_are_admitted_while_they_fit_and_a_huge_one_runs_alone():
    planner = CachingPlanner(2 * (40 + SLACK), 8, Ledger())
    assert planner.has_room([10**6])
    planner.admit(1, 40)
    assert (planner.has_room([40]), planner.has_room([41]), planner.has_room([20, 20])) == (True, False, False)
    planner.release(1)
    assert planner.has_room([41])


def test_a_long_prompt_is_read_in_chunks_that_a_short_one_may_pass():
    planner = CachingPlanner(10**4, 100, Ledger())
    queries = [Query([token] * length, 5, sequence=token) for token, length in enumerate([320, 60, 40, 3])]
    assert run_pass(planner, queries) == {0: 100, 2: 40, 3: 3}
    assert run_pass(planner, queries[:2]) == {0: 100}
    assert run_pass(planner, queries[:2]) == {0: 120}
    assert run_pass(planner, queries[1:2]) == {0: 60}


def test_a_shared_prefix_is_computed_once_and_outlives_its_request():
    planner, prefix = CachingPlanner(10**4, 100, Ledger()), list(range(50))
    queries = [Query([*prefix, 90 + n], 5, sequence=n) for n in range(3)]
    assert run_pass(planner, queries[:2]) == {0: 51}
    assert run_pass(planner, queries[1:2]) == {0: 1}
    for sequence in (0, 1):
        planner.release(sequence)
    assert run_pass(planner, queries[2:]) == {0: 1}
    assert planner.cached == 102
    planner.release(2)
    planner.clear()
    assert run_pass(planner, queries[2:]) == {0: 51}


def test_continuations_become_a_tree_whose_first_branch_stays_cached():
    span = Span(None, 10, [1, 2], [[3, 4], [3, 5], [6]])
    assert (span.tokens, span.positions, span.parents) == (
        [1, 2, 3, 4, 5, 6],
        [10, 11, 12, 13, 13, 12],
        [-1, 0, 1, 2, 2, 1],
    )
    assert (span.routes, span.trunk) == ([[1, 2, 3], [1, 2, 4], [1, 5]], 4)


def test_memory_stays_within_the_budget_and_all_comes_back():
    ledger, rng, running, peak = Ledger(), random.Random(0), {}, 0
    planner = CachingPlanner(600, 64, ledger)
    for sequence in range(400):
        tokens = [rng.randrange(2)] * rng.randrange(1, 120) + [sequence]
        if planner.has_room([len(tokens) + 20]):
            planner.admit(sequence, len(tokens) + 20)
            running[sequence] = Query(tokens, 5, sequence=sequence)
        run_pass(planner, list(running.values()))
        peak = max(peak, ledger.held)
        if rng.random() < 0.5:
            planner.release(running.pop(rng.choice(list(running))).sequence)
    assert 550 < peak <= 600
    for sequence in running:
        planner.release(sequence)
    planner.clear()
    assert ledger.held == 0
