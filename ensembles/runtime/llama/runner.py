"""Every request's new tokens in one pass of llama.cpp."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ensembles.runtime.forks import Gate, check_weights_survive
from ensembles.runtime.llama.binding import llama
from ensembles.runtime.llama.context import BATCH, Context, Row
from ensembles.runtime.llama.model import Model
from ensembles.runtime.llama.store import Cells, CellStore, SnapshotStore
from ensembles.runtime.planner import CachingPlanner
from ensembles.runtime.queries import Logits, Prediction, Query, TopK, likeliest
from ensembles.runtime.spans import Span

CHUNK = {"cpu": 192, "gpu": 2048}


class Ids(NamedTuple):
    """How many sequences of each kind. llama.cpp sets aside a row of logits for each, and a recurrent state."""

    running: int
    finished: int
    spare: int


IDS = Ids(running=64, finished=32, spare=32)
RECURRENT_IDS = Ids(running=16, finished=4, spare=2)


class IdPlanner(CachingPlanner[Cells]):
    def __init__(self, capacity: int, chunk: int, store: CellStore, ids: Ids) -> None:
        super().__init__(capacity, chunk, store, ids.finished)
        self._max_running = ids.running

    def has_room(self, lengths: Sequence[int]) -> bool:
        has_ids = not self.admitted or len(self.admitted) + len(lengths) <= self._max_running
        return has_ids and super().has_room(lengths)


class LlamaRunner:
    def __init__(self, model: Model, cache_tokens: int, threads: int, gpu_layers: int) -> None:
        """`gpu_layers` is -1 for all. The output counts as a layer."""
        self._on_gpu, self._model, self._threads = gpu_layers != 0, model, threads
        self.device = "cpu" if 0 <= gpu_layers <= llama().llama_model_n_layer(model.handle) else "gpu"
        recurrent = llama().llama_model_is_recurrent(model.handle) or llama().llama_model_is_hybrid(model.handle)
        ids, kind = (RECURRENT_IDS, SnapshotStore) if recurrent else (IDS, CellStore)
        self._ids, self._process, self._gate = sum(ids), os.getpid(), Gate()
        self._store = kind(self._new_context(cache_tokens), self._ids, llama().llama_model_n_swa(model.handle))
        self.planner = IdPlanner(cache_tokens, CHUNK[self.device], self._store, ids)

    def check_process(self) -> None:
        check_weights_survive("a GPU" if self._on_gpu else "cpu", self._process)

    def next_pass(self, queries: Sequence[Query]) -> dict[int, Query]:
        with self._running(queries):
            return self.planner.next_pass(queries)

    def release(self, sequence: int) -> None:
        self.planner.release(sequence)

    def clear_cache(self) -> None:
        with self._running():
            self.planner.clear()

    def predict(self, queries: Sequence[Query], core_share: float) -> list[Prediction]:
        with self._running(queries):
            context = self._store.context
            context.use_threads(max(1, int(self._threads * core_share)))
            if context.few_are_slow is None and self.device == "cpu":
                context.calibrate()
            if context.few_are_slow:  # checking a draft would cost more than decoding it
                queries = [replace(query, draft=[]) for query in queries]
            predictions = [Prediction([]) for _ in queries]
            waiting = dict(enumerate(queries))
            while waiting:  # more than once only if some tree has more branches than there are ids
                new = sum(query.sequence not in self.planner.cache.running for query in waiting.values())
                now, waiting = _within(waiting, self._store.spare_ids - new)
                for index, prediction in zip(now, self._pass([*now.values()]), strict=True):
                    logprobs = predictions[index].logprobs + prediction.logprobs
                    predictions[index] = replace(prediction, logprobs=logprobs)
            return predictions

    def _pass(self, queries: Sequence[Query]) -> list[Prediction]:
        with self.planner.spans(queries) as spans, contextlib.ExitStack() as borrowed:
            lengths = self._store.seek(spans, [query.tokens for query in queries])
            rows: list[Row] = []
            for query, span, length in zip(queries, spans, lengths, strict=True):
                leaves = _leaves(span)
                others = borrowed.enter_context(self._store.branches(span.memory, length, len(leaves) - 1))
                rows += _rows(query, span, length, dict(zip([span.memory.id, *others], leaves, strict=True)))
            logits = self._store.context.decode(rows)

        predictions = []
        for query, span in zip(queries, spans, strict=True):
            count = len(span.tokens) - span.root if query.depth or query.continuations else 0
            own, logits = logits[:count], logits[count:]
            predictions.append(_prediction(own, query, span))
        return predictions

    @contextlib.contextmanager
    def _running(self, queries: Sequence[Query] = ()) -> Iterator[None]:
        self.check_process()
        with self._gate:
            size = self._store.context.size
            needed = sum(len(q.tokens) + len(q.draft) + sum(map(len, q.continuations)) for q in queries)
            if needed > size:  # one request alone can exceed the budget
                size = needed + min(needed, max(query.room for query in queries)) + BATCH
            if size > self._store.context.size or os.getpid() != self._process:
                self._store.context, self._process = self._new_context(size), os.getpid()
                self.planner.clear()
            yield

    def _new_context(self, size: int) -> Context:
        return Context(self._model, size, self._ids, on_gpu=self._on_gpu)


def _within(queries: dict[int, Query], spare_ids: int) -> tuple[dict[int, Query], dict[int, Query]]:
    """The queries cut to the continuations that there are ids for, and the rest of them."""
    now, later = {}, {}
    for index, query in queries.items():
        count = 0
        for continuation in query.continuations:
            needs_id = count > 0 and len(continuation) > 1
            if needs_id and spare_ids <= 0:
                later[index] = replace(query, continuations=query.continuations[count:])
                break
            spare_ids, count = spare_ids - needs_id, count + 1
        now[index] = replace(query, continuations=query.continuations[:count])
    return now, later


def _leaves(span: Span[Cells]) -> list[list[int]]:
    """The routes that need a sequence: the first, and the others that are not the start of another."""
    inner = {*span.parents, *span.routes[0]}
    return [span.routes[0], *{route[-1]: route for route in span.routes if route[-1] not in inner}.values()]


def _rows(query: Query, span: Span[Cells], length: int, leaves: dict[int, list[int]]) -> list[Row]:
    """From the sequence's `length` on. A token of the tree belongs to the sequence of every leaf under it."""
    rows = [Row(query.tokens[at], at, [*leaves]) for at in range(length, len(query.tokens) - 1)]
    wanted = bool(query.depth or query.continuations)
    for node in range(span.root, len(span.tokens)):
        owners = [id for id, route in leaves.items() if node in route]
        rows.append(Row(span.tokens[node], span.positions[node], owners, wanted))
    return rows


def _prediction(logits: Logits, query: Query, span: Span[Cells]) -> Prediction:
    if not len(logits):
        return Prediction([])
    largest = logits.max(axis=1, keepdims=True)
    if not np.isfinite(largest).all():
        raise FloatingPointError("its logits are not finite; the file may be damaged")
    scaled = (logits - largest) / np.float32(1 if query.continuations else query.temperature)
    logprobs = scaled - np.log(np.exp(scaled).sum(axis=1, keepdims=True))
    if query.continuations:
        routes = zip(span.routes, query.continuations, strict=True)
        return Prediction([], logprobs=[logprobs[np.array(r) - span.root, tokens].tolist() for r, tokens in routes])
    tops = [_top(row, query.depth) for row in logprobs]
    return Prediction(tops, query.draft, list(logits.copy()) if query.wants_logits else [])


def _top(logprobs: Logits, depth: int) -> TopK:
    tokens = likeliest(logprobs, depth)
    return list(zip(tokens.tolist(), np.exp(logprobs[tokens]).tolist(), strict=True))
