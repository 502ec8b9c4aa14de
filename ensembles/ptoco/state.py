"""One member's part in one request: what it has read, what it predicted, and what it carries over."""

import itertools
from dataclasses import dataclass

from ensembles.chat.templates import Rendered
from ensembles.members.base import Member, Prediction
from ensembles.ptoco.context import Context
from ensembles.ptoco.translator import Translator
from ensembles.ptoco.vote import END, Ballot, Ranking, tally
from ensembles.runtime.queries import Logits, TopK

_sequence_numbers = itertools.count()


@dataclass(frozen=True)
class MemberSetup:
    """What a member starts a request with."""

    member: Member
    weight: float
    prompt: Rendered
    window: int


class MemberState:
    def __init__(self, setup: MemberSetup) -> None:
        self.member = setup.member
        self.weight = setup.weight
        self.window = setup.window
        self.context = Context(setup.member.vocabulary, setup.prompt.tokens)
        self.sequence = next(_sequence_numbers)
        self.present = setup.weight > 0
        self.carried: Ballot = {}
        self._translator = setup.prompt.dialect and Translator(self.context, setup.prompt.dialect)
        self._lead = b"" if self._translator else setup.prompt.lead
        self._stops = setup.prompt.stops
        self._asked_at: list[int] = []
        self._prediction: Prediction | None = None

    @property
    def resting(self) -> bool:
        return bool(self.carried) and b"" not in self.carried

    @property
    def needs_prediction(self) -> bool:
        return self.present and not self.resting and self._step() is None

    def receive(self, prediction: Prediction) -> None:
        self._asked_at, self._prediction = list(self.context.tokens), prediction
        top = prediction.tops[0]
        if self._lead and top and self._candidate(top[0][0]) == b"":
            # Its favourite is the lead alone, which says nothing yet: grant it and ask again.
            self.context.tokens.append(top[0][0])
            self._lead = b""
        self._look_ahead()

    def top(self) -> TopK:
        """The likeliest next tokens."""
        step = self._step()
        return self._prediction.tops[step] if self._prediction and step is not None else []

    def logits(self) -> Logits | None:
        """Those of every next token, if the member gave them."""
        step, prediction = self._step(), self._prediction
        return prediction.logits[step] if prediction and prediction.logits and step is not None else None

    def ranking(self, top: TopK) -> Ranking:
        """Tokens as the bytes that they would add to the shared text."""
        return [(text, p) for token, p in top if p > 0 and (text := self._candidate(token))]

    def with_carried(self, fresh: Ballot) -> Ballot:
        """The round's ballot: remainders, and a fresh prediction for whatever share they leave."""
        if not self.carried:
            return fresh
        share = self.carried.get(b"", 0.0)
        votes = [*self.carried.items(), *((token, p * share) for token, p in fresh.items())]
        return tally((token, p) for token, p in votes if token)

    def read(self, text: bytes, proposed: TopK | None = None) -> None:
        """Append `text`: as the first of the `proposed` tokens that spells it, or else as the tokenizer splits it."""
        token = next((token for token, _ in proposed or () if self._candidate(token) == text), None)
        if self._translator:
            self._translator.read(text, token)
            self._look_ahead()
        elif token is None:
            self.context.extend(self._lead + text)
        else:
            self.context.tokens.append(token)
        self._lead = b""

    def _look_ahead(self) -> None:
        """Grant its favourite for as long as that may be the beginning of one of its markers."""
        while self._translator and len(self.context.tokens) + 1 < self.window:
            favourite = next((token for token, _ in self.top() if self._candidate(token) is not None), None)
            if favourite is None or not self._translator.is_undecided(favourite):
                return
            self._translator.grant(favourite)

    def _candidate(self, token: int) -> bytes | None:
        if token in self._stops:
            return END
        if self._translator:
            return self._translator.candidate(token)
        if token in self.context.vocabulary.end_tokens:
            return END
        piece = self.context.vocabulary.piece(token)
        return piece and piece.removeprefix(self._lead)

    def _step(self) -> int | None:
        """How far along the last prediction's path the present tokens are, if they are on it."""
        tokens, start = self.context.tokens, len(self._asked_at)
        if self._prediction is None:
            return None
        step = len(tokens) - start
        if not 0 <= step < len(self._prediction.tops) or tokens[start:] != self._prediction.path[:step]:
            return None
        return step if tokens[:start] == self._asked_at else None
