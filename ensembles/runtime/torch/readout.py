"""From a pass's logits to its predictions, with one read from the device."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ensembles.runtime.queries import Prediction, Query


class Wanted(NamedTuple):
    query: Query
    rows: Sequence[Sequence[int]]
    """Rows of the logits: for each continuation those that predict its tokens, or else one list, for the tops."""


def read_out(logits: Tensor, wanted: Sequence[Wanted]) -> list[Prediction]:
    """`logits` is [rows, vocabulary]. Unless all are wanted, only the top k leave the device."""
    temperatures = np.ones((len(logits), 1), np.float32)
    whole: list[int] = []
    scored_rows: list[int] = []
    scored_tokens: list[int] = []
    for query, rows in wanted:
        if query.continuations:
            scored_rows += itertools.chain(*rows)
            scored_tokens += itertools.chain(*query.continuations)
        elif query.depth:
            temperatures[list(rows[0])] = query.temperature
            whole += rows[0] if query.wants_logits else ()

    logits = logits.float()
    logprobs = (logits / torch.from_numpy(temperatures).to(logits.device)).log_softmax(dim=-1)
    values, ids = logprobs.topk(min(max(query.depth for query, _ in wanted), logits.shape[-1]))
    # Ids travel as floats, which are exact up to 16 million.
    parts = [values.exp(), ids.float(), logprobs[scored_rows, scored_tokens], logits[whole]]
    flat = torch.cat([part.flatten() for part in parts]).cpu().split([part.numel() for part in parts])
    probabilities, tokens, scores, kept = (own.view(part.shape).numpy() for own, part in zip(flat, parts, strict=True))
    if np.isnan(probabilities).any() or np.isnan(scores).any():
        raise FloatingPointError("its logits are not finite; try a wider dtype")

    predictions, next_score, next_kept = [], iter(scores.tolist()), iter(kept)
    for query, rows in wanted:
        if query.continuations:
            predictions.append(Prediction([], logprobs=[[next(next_score) for _ in row] for row in rows]))
        elif query.depth:
            own, top = (array[list(rows[0]), : query.depth] for array in (probabilities, tokens))
            tops = [list(zip(t, p, strict=True)) for t, p in zip(top.astype(int).tolist(), own.tolist(), strict=True)]
            full = [next(next_kept).copy() for _ in rows[0] if query.wants_logits]
            predictions.append(Prediction(tops, query.draft[: len(tops) - 1], full))
        else:
            predictions.append(Prediction([]))
    return predictions
