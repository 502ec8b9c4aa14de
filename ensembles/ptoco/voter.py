"""One member's part in one request: what it has read, what it predicted, and what it carries over."""

import itertools
from dataclasses import dataclass

from ensembles.members.base import Member, Prediction, TopK
from ensembles.ptoco.context import Context
from ensembles.ptoco.vote import END, Ballot, Ranking, tally

_sequence_numbers = itertools.count()


@dataclass(frozen=True)
class Seat:
    member: Member
    weight: float
    prompt: list[int]
    window: int
    lead: bytes = b""
    """What this member's template puts before a reply (a space, often), which is no part of the shared text."""


class Voter:
    def __init__(self, seat: Seat) -> None:
        self.member = seat.member
        self.weight = seat.weight
        self.window = seat.window
        self.context = Context(seat.member.vocabulary, seat.prompt)
        self.sequence = next(_sequence_numbers)
        self.present = seat.weight > 0
        self.carried: Ballot = {}
        self._lead = seat.lead
        self._asked_at: list[int] = []
        self._prediction: Prediction | None = None

    @property
    def resting(self) -> bool:
        return bool(self.carried) and b"" not in self.carried

    @property
    def needs_prediction(self) -> bool:
        return self.present and not self.resting and self._top() is None

    def hear(self, prediction: Prediction) -> None:
        self._asked_at, self._prediction = list(self.context.tokens), prediction
        top = prediction.tops[0]
        if self._lead and top and self._candidate(top[0][0]) == b"":
            # Its favourite is the lead alone, which says nothing yet: grant it and ask again.
            self.context.tokens.append(top[0][0])
            self._lead = b""

    def ranking(self) -> Ranking:
        return [(text, p) for token, p in self._top() or () if p > 0 and (text := self._candidate(token))]

    def with_carried(self, fresh: Ballot) -> Ballot:
        """The round's ballot: remainders, and a fresh prediction for whatever share they leave."""
        if not self.carried:
            return fresh
        share = self.carried.get(b"", 0.0)
        votes = [*self.carried.items(), *((token, p * share) for token, p in fresh.items())]
        return tally((token, p) for token, p in votes if token)

    def read(self, text: bytes, *, own_token: bool = False) -> None:
        """Append `text`; with `own_token`, as the very token this member proposed, if it did."""
        proposed = (token for token, _ in self._top() or () if self._candidate(token) == text)
        token = next(proposed, None) if own_token else None
        if token is None:
            self.context.extend(self._lead + text)
        else:
            self.context.tokens.append(token)
        self._lead = b""

    def _candidate(self, token: int) -> bytes | None:
        if token in self.context.vocabulary.end_tokens:
            return END
        piece = self.context.vocabulary.piece(token)
        return piece and piece.removeprefix(self._lead)

    def _top(self) -> TopK | None:
        """The prediction for the present tokens, if the last answer reached this far along its path."""
        tokens, start = self.context.tokens, len(self._asked_at)
        if self._prediction is None:
            return None
        step = len(tokens) - start
        if not 0 <= step < len(self._prediction.tops) or tokens[start:] != self._prediction.path[:step]:
            return None
        return self._prediction.tops[step] if tokens[:start] == self._asked_at else None
