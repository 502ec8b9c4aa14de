"""The fast way to run a model: every request's new tokens in one forward pass."""

import logging
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from ensembles.members.base import Answer, Prediction, Query
from ensembles.runtime.prefixes import common_prefix
from ensembles.runtime.torch.attention import PACKED_ATTENTION, Pack, Span
from ensembles.runtime.torch.cache import Cache, Slot
from ensembles.runtime.torch.runner import Runner, top_tokens

logger = logging.getLogger(__name__)

# Prompt tokens read per pass: few enough that running streams keep moving.
PREFILL_CHUNK = {"cpu": 192}
PREFILL_CHUNK_ON_ACCELERATOR = 2048
FEW_TOKENS = 16


class BatchedRunner(Runner):
    def __init__(self, model: Any, cache_bytes: int) -> None:
        super().__init__(model)
        self.chunk = PREFILL_CHUNK.get(self.device.type, PREFILL_CHUNK_ON_ACCELERATOR)
        with torch.inference_mode():
            self.capacity = max(1, cache_bytes // self._probe())
        self.cache = Cache(self.capacity)

    @classmethod
    def fitting(cls, model: Any, cache_bytes: int) -> Self | None:
        """A runner for `model`, or None if packing would not give the model's own logits."""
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
        """Switch to packed attention, compare it with the model's own, and return the cache's bytes per token."""
        tokens = [11, 23, 37, 41]
        if getattr(self.model.config.get_text_config(), "attn_logit_softcapping", None):
            self.model.set_attn_implementation("eager")
        expected = self.model(torch.tensor([tokens], device=self.device), use_cache=False).logits[0, 2:].float()
        self.model.set_attn_implementation(PACKED_ATTENTION)
        slot = Slot(len(tokens))
        self._forward(Pack([Span(slot, 0, tokens[:2])]), [1])
        pack = Pack([Span(Slot(3), 0, [5, 7, 13]), Span(slot, 2, tokens[2:])])
        error = (self._forward(pack, [3, 4]).float() - expected).norm() / expected.norm()
        if not error < (0.1 if self.model.dtype.itemsize < 4 else 0.01):
            raise NotImplementedError("its packed logits differ")
        config = self.model.config.get_text_config()
        slides = "sliding_attention" in (getattr(config, "layer_types", None) or ["sliding_attention"])
        if slides and getattr(config, "sliding_window", None) and not any(pack.windows):
            raise NotImplementedError("it applies its sliding window only through a mask")
        return sum(keys.nbytes + values.nbytes for keys, values in slot.layers) // slot.size

    def release(self, sequence: int) -> None:
        self.cache.release(sequence)

    def _clear_cache(self) -> None:
        self.cache.collect()
        self.cache.finished.clear()

    def _predict(self, queries: Sequence[Query]) -> list[Answer]:
        self.cache.collect()
        spans = self._plan(queries)
        rows: dict[int, range] = {}  # where each finished query's logits are wanted, in the packed row
        end = 0
        for index, span in spans.items():
            query, end = queries[index], end + len(span.tokens)
            if span.start + len(span.tokens) == len(query.tokens) + len(query.draft):
                rows[index] = range(end - len(query.draft) - 1, end)

        logits = self._forward(Pack(list(spans.values())), [row for wanted in rows.values() for row in wanted] or [0])
        for span in spans.values():
            span.slot.tokens += span.tokens

        answers: list[Answer] = [None] * len(queries)
        for index, wanted in rows.items():
            own, logits = logits[: len(wanted)], logits[len(wanted) :]
            answers[index] = Prediction(top_tokens(own, queries[index]), queries[index].draft)
        return answers

    def _plan(self, queries: Sequence[Query]) -> dict[int, Span]:
        """Which tokens of which queries this pass computes. Prompts share one chunk, first come first served.

        Half a chunk more is kept for prompts that it would finish, so that a short one does not wait for a long one.
        """
        spans: dict[int, Span] = {}
        budget, spare = self.chunk, self.chunk // 2
        reading: list[list[int]] = []
        for index, query in enumerate(queries):
            tokens = query.tokens + query.draft
            slot = self.cache.running.get(query.sequence)
            if slot is None:
                source, shared = self.cache.longest_prefix(query.tokens)
                if budget <= 0 and len(query.tokens) - shared > budget + spare:
                    continue
                if any(common_prefix(other, tokens) > shared + FEW_TOKENS for other in reading):
                    continue  # this pass computes a prefix that it can copy in the next
                slot = self.cache.open(query.sequence, source, shared, len(query.tokens) + query.room)
            if slot.size < len(tokens):
                slot = self.cache.grow(query.sequence, len(tokens) + query.room)

            start = min(common_prefix(slot.tokens, tokens), len(query.tokens) - 1)
            del slot.tokens[start:]
            unread = len(query.tokens) - start
            if unread > FEW_TOKENS:
                if unread > budget + spare:
                    tokens = tokens[: start + max(budget, 0)]
                budget -= len(tokens) - start
                reading.append(query.tokens)
            if len(tokens) > start:
                spans[index] = Span(slot, start, tokens[start:])
        return spans

    def _forward(self, pack: Pack, rows: list[int]) -> Tensor:
        tokens = [token for span in pack.spans for token in span.tokens]
        positions = [span.start + offset for span in pack.spans for offset in range(len(span.tokens))]
        output = self.model(
            input_ids=torch.tensor([tokens], device=self.device),
            position_ids=torch.tensor([positions], device=self.device),
            logits_to_keep=torch.tensor(rows, device=self.device),
            use_cache=False,
            pack=pack,
        )
        logits: Tensor = output.logits[0]  # [rows, vocabulary]
        return logits
