"""The fast way to run a model: every request's new tokens in one forward pass."""

import logging
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from ensembles.runtime.cache import Cache
from ensembles.runtime.planner import CachingPlanner
from ensembles.runtime.queries import Prediction, Query
from ensembles.runtime.spans import Span
from ensembles.runtime.torch.attention import BATCHED_ATTENTION, Batch
from ensembles.runtime.torch.runner import Runner, logprobs_of, prediction_of
from ensembles.runtime.torch.store import KeyValues, TensorStore

logger = logging.getLogger(__name__)

CHUNK = {"cpu": 192}
CHUNK_ON_ACCELERATOR = 2048


class BatchedRunner(Runner):
    planner: CachingPlanner[KeyValues]

    def __init__(self, model: Any, cache_bytes: int) -> None:
        super().__init__(model)
        with self._running():
            capacity = max(1, cache_bytes // self._probe())
        self.planner = CachingPlanner(capacity, CHUNK.get(self.device.type, CHUNK_ON_ACCELERATOR), TensorStore())

    @property
    def cache(self) -> Cache[KeyValues]:
        return self.planner.cache

    @classmethod
    def fitting(cls, model: Any, cache_bytes: int) -> Self | None:
        """A runner for `model`, or None if batching would not give the model's own logits."""
        config = model.config.get_text_config()
        # Long RoPE switches its frequencies on the furthest position in the pass, so requests would affect each other.
        if (
            not model.is_backend_compatible()
            or not set(getattr(config, "layer_types", None) or ())
            <= {"attention", "full_attention", "sliding_attention"}
            or "longrope" in str(getattr(config, "rope_parameters", ""))
        ):
            return None
        original = model.config._attn_implementation
        try:
            return cls(model, cache_bytes)
        except Exception as error:
            logger.info("%s runs one request at a time: %s", model.name_or_path, error)
            model.set_attn_implementation(original)
            return None

    def _probe(self) -> int:
        """Switch to batched attention, compare it with the model's own, and return the cache's bytes per token."""
        tokens = [11, 23, 37, 41]
        if getattr(self.model.config.get_text_config(), "attn_logit_softcapping", None):
            self.model.set_attn_implementation("eager")
        expected = self.model(torch.tensor([tokens], device=self.device), use_cache=False).logits[0, 2:].float()
        self.model.set_attn_implementation(BATCHED_ATTENTION)
        memory = KeyValues(len(tokens))
        self._forward(Batch([Span(memory, 0, tokens[:2], [])]), [1])
        batch = Batch([Span(KeyValues(3), 0, [5, 7, 13], []), Span(memory, 2, tokens[2:], [])])
        error = (self._forward(batch, [3, 4]).float() - expected).norm() / expected.norm()
        if not error < (0.1 if self.model.dtype.itemsize < 4 else 0.01):
            raise NotImplementedError("its batched logits differ")
        config = self.model.config.get_text_config()
        slides = "sliding_attention" in (getattr(config, "layer_types", None) or ["sliding_attention"])
        if slides and getattr(config, "sliding_window", None) and not any(batch.windows):
            raise NotImplementedError("it applies its sliding window only through a mask")
        return sum(keys.nbytes + values.nbytes for keys, values in memory.layers) // memory.size

    def _clear_cache(self) -> None:
        self.planner.clear()

    def _predict(self, queries: Sequence[Query]) -> list[Prediction]:
        with self.planner.spans(queries) as spans:
            rows, start = [], 0  # for each query, where its logits are wanted among all the tokens
            for query, span in zip(queries, spans, strict=True):
                wanted = query.depth or query.continuations
                rows.append(range(start + span.root, start + len(span.tokens)) if wanted else range(0))
                start += len(span.tokens)
            logits = self._forward(Batch(spans), [row for own in rows for row in own] or [0])

        predictions = []
        for query, span, own in zip(queries, spans, rows, strict=True):
            mine, logits = logits[: len(own)], logits[len(own) :]
            if query.continuations:
                routes = [[index - span.root for index in route] for route in span.routes]
                predictions.append(Prediction([], logprobs=logprobs_of(mine, routes, query.continuations)))
            else:
                predictions.append(prediction_of(mine, query, query.draft))
        return predictions

    def _forward(self, batch: Batch, rows: list[int]) -> Tensor:
        tokens = [token for span in batch.spans for token in span.tokens]
        positions = [position for span in batch.spans for position in span.positions]
        output = self.model(
            input_ids=torch.tensor([tokens], device=self.device),
            position_ids=torch.tensor([positions], device=self.device),
            logits_to_keep=torch.tensor(rows, device=self.device),
            use_cache=False,
            batch=batch,
        )
        logits: Tensor = output.logits[0]  # [rows, vocabulary]
        return logits
