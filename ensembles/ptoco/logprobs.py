"""How probable each round's winner was, in OpenAI's shape."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ensembles.ptoco.vote import END, Ballot, spell


@dataclass(frozen=True)
class Odds:
    written: bytes
    p: float
    rivals: Ballot
    """The round's candidates, the winner included."""


def openai_logprobs(rounds: Sequence[Odds], start: int, length: int, count: int) -> list[dict[str, Any]]:
    """The rounds that wrote `length` characters from `start` on, each cut to its part of those."""
    shown: list[bool] = []  # for each byte
    index = 0
    for character in b"".join(odds.written for odds in rounds).decode(errors="surrogateescape"):
        if "\udc80" <= character <= "\udcff":  # a stray byte, which is in no text
            shown.append(False)
        else:
            shown += [start <= index < start + length] * len(character.encode())
            index += 1
    entries, flags = [], iter(shown)
    for odds in rounds:
        if part := bytes(byte for byte in odds.written if next(flags)):
            rivals = sorted(odds.rivals.items(), key=lambda rival: -rival[1])[:count]
            entries.append({**_entry(part, odds.p), "top_logprobs": [_entry(*rival) for rival in rivals]})
    return entries


def round_logprobs(rounds: Sequence[Odds], start: int) -> tuple[float, ...]:
    """Of the rounds that wrote anything from character `start` on, and of the one that ended the reply."""
    skipped = len(b"".join(odds.written for odds in rounds).decode(errors="ignore")[:start].encode())
    ends = itertools.accumulate(len(odds.written) for odds in rounds)
    return tuple(_log(odds.p) for odds, end in zip(rounds, ends, strict=True) if end > skipped or not odds.written)


def _entry(text: bytes, p: float) -> dict[str, Any]:
    return {"token": spell(text), "logprob": _log(p), "bytes": None if text == END else list(text)}


def _log(p: float) -> float:
    return math.log(min(p, 1.0)) if p > 0 else -9999.0  # OpenAI's stand-in, since JSON has no infinity
