"""The slow, general way to run a model: one request at a time, on the model's own cache.

Recurrent state cannot be cropped, so rolling back means returning to a copy made a few tokens earlier.
"""

import copy
import inspect
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ensembles.runtime.queries import Prediction, Query
from ensembles.runtime.torch.readout import Wanted, read_out
from ensembles.runtime.torch.runner import Runner

SNAPSHOTS = 4
Snapshots = deque[tuple[list[int], Any]]


class StepwiseRunner(Runner):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        parameters = inspect.signature(model.forward).parameters
        # The name depends on the model and on the release of transformers, and a wrong one is silently ignored.
        self._cache_name = next((n for n in ("cache", "past_key_values", "cache_params") if n in parameters), None)
        self._optional = {"position_ids", "logits_to_keep"} & parameters.keys()
        if "longrope" in str(getattr(model.config.get_text_config(), "rope_parameters", "")):
            self._switch = model.config.get_text_config().rope_parameters["original_max_position_embeddings"]
        else:
            self._switch = 0
        self._snapshots: dict[int, Snapshots] = {}

    def release(self, sequence: int) -> None:
        super().release(sequence)
        self._snapshots.pop(sequence, None)

    def _predict(self, queries: Sequence[Query]) -> list[Prediction]:
        return [self._answer(q, self._snapshots.setdefault(q.sequence, deque(maxlen=SNAPSHOTS))) for q in queries]

    def _answer(self, query: Query, snapshots: Snapshots) -> Prediction:
        first = self._logits(query.tokens, snapshots)
        if not query.continuations:
            return read_out(first, [Wanted(query, [[0]])])[0]
        logprobs = []
        for tokens in query.continuations:
            branch = snapshots.copy()
            logits = torch.cat(
                [first, *(self._logits(query.tokens + tokens[:n], branch) for n in range(1, len(tokens)))]
            )
            (scored,) = read_out(logits, [Wanted(replace(query, continuations=[tokens]), [range(len(tokens))])])
            logprobs += scored.logprobs
        return Prediction([], logprobs=logprobs)

    def _logits(self, tokens: list[int], snapshots: Snapshots) -> Tensor:
        if self._cache_name is None:
            return self._forward(tokens, 0, None)[0]
        while snapshots and not self._continues(snapshots[-1][0], tokens):
            snapshots.pop()
        if not snapshots:
            # Stop one token short, since the reply can merge into the prompt's last token.
            head = tokens[:-1] if self._continues(tokens[:-1], tokens) else tokens
            logits, cache = self._forward(head, 0, None)
            if cache is None:  # RecurrentGemma keeps its state in its layers, where requests would mix it up
                self._cache_name = None
                return self._logits(tokens, snapshots)
            snapshots.append((head, cache))
        # Not every recurrent layer can take several tokens on top of a state.
        for position in range(len(snapshots[-1][0]), len(tokens)):
            logits, cache = self._forward([tokens[position]], position, copy.deepcopy(snapshots[-1][1]))
            snapshots.append((tokens[: position + 1], cache))
        return logits

    def _continues(self, seen: list[int], tokens: list[int]) -> bool:
        # Long RoPE changes every position's frequencies once the text passes a length, which voids the cache.
        same_frequencies = (len(seen) > self._switch) == (len(tokens) > self._switch)
        return 0 < len(seen) < len(tokens) and same_frequencies and tokens[: len(seen)] == seen

    def _forward(self, tokens: list[int], start: int, cache: Any) -> tuple[Tensor, Any]:
        positions = torch.arange(start, start + len(tokens), device=self.device)[None]
        offered = {"position_ids": positions, "logits_to_keep": 1}
        arguments: dict[str, Any] = {name: offered[name] for name in self._optional}
        if self._cache_name:
            arguments |= {self._cache_name: cache, "use_cache": True}
        output = self.model(input_ids=torch.tensor([tokens], device=self.device), **arguments)
        return output.logits[0, -1:], self._cache_name and output.get(self._cache_name)
