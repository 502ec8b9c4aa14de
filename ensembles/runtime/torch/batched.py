"""The fast way to run a model: every request's new tokens in one forward pass."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ensembles.runtime.cache import Cache
from ensembles.runtime.planner import CachingPlanner
from ensembles.runtime.pool import Pool, Table
from ensembles.runtime.queries import Prediction, Query
from ensembles.runtime.spans import Span
from ensembles.runtime.torch.attention import BATCHED_ATTENTION, Batch
from ensembles.runtime.torch.readout import Wanted, read_out
from ensembles.runtime.torch.runner import Runner
from ensembles.runtime.torch.store import KeyValues

CHUNK = {"cpu": 192}
CHUNK_ON_ACCELERATOR = 2048
PROBE_CELLS = 16
ATTENTION = frozenset({"attention", "full_attention", "sliding_attention"})


class BatchedRunner(Runner):
    planner: CachingPlanner[Table]
    rounds_prefill = False
    """Whether attention multiplies in bfloat16 during prefill."""
    _layer_types = ATTENTION
    _probe_tokens: tuple[int, ...] = (11, 23, 37, 41)

    def __init__(self, model: Any, cache_bytes: int) -> None:
        """Raises, and leaves the model as it was, if batching would not give the model's own logits."""
        super().__init__(model)
        self._check_architecture()
        self._check_config()
        self.pool, self.store = Pool(PROBE_CELLS), KeyValues()
        own_attention = model.config._attn_implementation
        try:
            with self._running():
                self._probe()
        except Exception:
            model.set_attn_implementation(own_attention)
            raise
        token_bytes = max(1, self.store.nbytes // PROBE_CELLS)
        capacity = max(1, cache_bytes // token_bytes)
        self.pool = Pool(capacity)
        self.planner = self._new_planner(capacity, CHUNK.get(self.device.type, CHUNK_ON_ACCELERATOR), token_bytes)

    @property
    def cache(self) -> Cache[Table]:
        return self.planner.cache

    def _check_architecture(self) -> None:
        if not self.model.is_backend_compatible():
            raise NotImplementedError("transformers cannot replace its attention")

    def _check_config(self) -> None:
        config = self.model.config.get_text_config()
        if unknown := set(getattr(config, "layer_types", None) or ()) - self._layer_types:
            raise NotImplementedError(f"it has layers of the type {min(unknown)}")
        if "longrope" in str(getattr(config, "rope_parameters", "")):
            raise NotImplementedError("long RoPE follows the longest text, so requests would affect each other")

    def _new_planner(self, capacity: int, chunk: int, token_bytes: int) -> CachingPlanner[Table]:
        return CachingPlanner(capacity, chunk, self.pool)

    def _switch_layers(self) -> None:
        self.model.set_attn_implementation(BATCHED_ATTENTION)

    def _probe(self) -> None:
        """Switch to batched layers, and compare them with the model's own."""
        tokens = list(self._probe_tokens)
        if getattr(self.model.config.get_text_config(), "attn_logit_softcapping", None):
            self.model.set_attn_implementation("eager")
        expected = self.model(torch.tensor([tokens], device=self.device), use_cache=False).logits[0, 2:].float()
        self._switch_layers()
        memory = Table()
        start, rest = Span(memory, 0, tokens[:2], []), Span(memory, 2, tokens[2:], [])
        start.snapshots = rest.snapshots = {2: {}}
        self._forward(self._batch([start]), [1])
        batch = self._batch([Span(Table(), 0, [5, 7, 13], []), rest])
        error = (self._forward(batch, list(range(3, 3 + len(expected)))).float() - expected).norm() / expected.norm()
        if not error < (0.1 if self.model.dtype.itemsize < 4 else 0.01):
            raise NotImplementedError("its batched logits differ")
        config = self.model.config.get_text_config()
        slides = "sliding_attention" in (getattr(config, "layer_types", None) or ["sliding_attention"])
        if slides and getattr(config, "sliding_window", None) and not any(kind.window for kind in batch.kinds):
            raise NotImplementedError("it applies its sliding window only through a mask")

    def _clear_cache(self) -> None:
        self.planner.clear()
        self.store.resize(self.pool.size)

    def _predict(self, queries: Sequence[Query]) -> list[Prediction]:
        with self.planner.spans(queries) as spans:
            rows: list[int] = []  # where logits are wanted, among all the tokens
            wanted, start = [], 0
            for query, span in zip(queries, spans, strict=True):
                wanted.append(Wanted(query, [[len(rows) + at - span.root for at in route] for route in span.routes]))
                if query.depth or query.continuations:
                    rows += range(start + span.root, start + len(span.tokens))
                start += len(span.tokens)
            self._make_room(spans)
            logits = self._forward(self._batch(spans), rows or [0])
        return read_out(logits, wanted) if rows else [Prediction([]) for _ in queries]

    def _make_room(self, spans: Sequence[Span[Table]]) -> None:
        """Before a pass. Here the pool has the whole budget to itself."""

    def _batch(self, spans: Sequence[Span[Table]]) -> Batch:
        self.pool.assign(spans)
        self.store.resize(self.pool.size)
        return Batch(spans, self.store, self.rounds_prefill)

    def _forward(self, batch: Batch, rows: list[int]) -> Tensor:
        logits: Tensor = self.model(**batch.inputs(rows, self.device)).logits[0]  # [rows, vocabulary]
        return logits
