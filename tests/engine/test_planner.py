"""Admission, chunking and caching, with no model."""

import random

from ensembles.runtime.bundles import ON_ACCELERATOR, ON_CPU, bundles
from ensembles.runtime.planner import SLACK, CachingPlanner
from ensembles.runtime.pool import Pool, Table
from ensembles.runtime.queries import Query
from ensembles.runtime.spans import Span


def run_pass(planner, queries):
    """How many tokens it computed for each query."""
    plan = planner.next_pass(queries)
    with planner.spans(list(plan.values())) as spans:
        planner.cache._store.assign(spans)
        return {index: len(span.tokens) for index, span in zip(plan, spans, strict=True)}


def test_sequences_are_admitted_while_they_fit_and_a_huge_one_runs_alone():
    planner = CachingPlanner(2 * (40 + SLACK), 8, Pool(200))
    assert planner.has_room([10**6])
    planner.admit(1, 40)
    assert (planner.has_room([40]), planner.has_room([41]), planner.has_room([20, 20])) == (True, False, False)
    planner.release(1)
    assert planner.has_room([41])


def test_a_long_prompt_is_read_in_chunks_that_a_short_one_may_pass():
    planner = CachingPlanner(10**4, 100, Pool(10**4))
    queries = [Query([token] * length, 5, sequence=token) for token, length in enumerate([320, 60, 40, 3])]
    assert run_pass(planner, queries) == {0: 100, 2: 40, 3: 3}
    assert run_pass(planner, queries[:2]) == {0: 100}
    assert run_pass(planner, queries[:2]) == {0: 120}
    assert run_pass(planner, queries[1:2]) == {0: 60}


def test_a_shared_prefix_is_computed_once_and_outlives_its_request():
    planner, prefix = CachingPlanner(10**4, 100, Pool(10**4)), list(range(50))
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
    pool, rng, running, peak = Pool(600), random.Random(0), {}, 0
    planner = CachingPlanner(600, 64, pool)
    for sequence in range(400):
        tokens = [rng.randrange(20)] * rng.randrange(1, 120) + [sequence]
        if planner.has_room([len(tokens) + 20]):
            planner.admit(sequence, len(tokens) + 20)
            running[sequence] = Query(tokens, 5, sequence=sequence)
        run_pass(planner, list(running.values()))
        peak = max(peak, pool.used)
        if rng.random() < 0.5:
            planner.release(running.pop(rng.choice(list(running))).sequence)
    assert 300 < peak <= pool.size == 600
    for sequence in running:
        planner.release(sequence)
    planner.clear()
    assert pool.used == pool.size == 0


def laid_out(shapes, rule=ON_CPU):
    """The shapes of the bundles for spans of these many (cached, new) tokens."""
    pool, tables = Pool(10**5), [Table() for _ in shapes]
    pool.assign([Span(table, 0, [7] * cached, []) for table, (cached, _) in zip(tables, shapes, strict=True)])
    spans = [Span(table, cached, [7] * new, []) for table, (cached, new) in zip(tables, shapes, strict=True)]
    pool.assign(spans)
    return [bundle.visible.shape for bundle in bundles(spans, None, rule)]


def test_spans_share_a_bundle_unless_padding_would_cost_more_than_a_call():
    assert laid_out([(40, 1), (90, 2), (60, 1)]) == [(3, 2, 96)]
    assert laid_out([(40, 1), (400, 1), (60, 1), (0, 192)]) == [(1, 192, 192), (1, 1, 416), (2, 1, 64)]
    assert laid_out([(900, 1), (990, 1)]) == [(1, 1, 992), (1, 1, 912)]
    assert laid_out([(900, 1), (990, 1), (40, 1)], ON_ACCELERATOR) == [(3, 1, 992)]
