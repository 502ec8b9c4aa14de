"""The rounds of one request. It says what it needs to know and never calls a member itself.

while not decoding.finish_reason:
    for voter, query in decoding.queries():
        voter.hear(answer_to(query))
    text += decoding.play()
"""

import codecs
import random
from collections.abc import Sequence
from typing import Literal, Protocol

from ensembles.members.base import Query
from ensembles.members.tokens.vocabulary import ends_inside_character
from ensembles.options import CallOptions, EnsembleOptions
from ensembles.ptoco.drafts import Drafter
from ensembles.ptoco.rules import BYTE_RULE_DEPTH, ByteRule, SoloRule
from ensembles.ptoco.vote import END, Ballot, PrefixRule, Ranking, Round, favourite
from ensembles.ptoco.voter import Seat, Voter

# Deeper than any ballot, so that something is left once control tokens or illegal ones are struck out.
DEPTH = BYTE_RULE_DEPTH
DEPTH_UNDER_GRAMMAR = 100


class Grammar(Protocol):
    def restrict(self, ranking: Ranking) -> Ranking: ...
    def forced(self) -> bytes: ...
    def last_resort(self) -> bytes: ...
    def read(self, text: bytes) -> None: ...


class Decoding:
    def __init__(
        self, seats: Sequence[Seat], ensemble: EnsembleOptions, call: CallOptions, grammar: Grammar | None = None
    ) -> None:
        self.voters = [Voter(seat) for seat in seats]
        self.finish_reason: Literal["stop", "length"] | None = None
        self.trace: list[Round] | None = [] if call.trace else None
        self.rounds = 0
        self._agreed_rounds = 0
        self._ensemble, self._call, self._grammar = ensemble, call, grammar
        self._solo = len(seats) == 1
        self._rule = _rule(ensemble, self._solo)
        self._rng = random.Random(call.seed)
        self._utf8 = codecs.getincrementaldecoder("utf-8")("ignore")
        self._drafter = Drafter(seats[0].member.vocabulary.spell(seats[0].prompt.tokens))

    @property
    def agreement(self) -> float:
        return self._agreed_rounds / self.rounds if self.rounds else 1.0

    def queries(self, draft_limit: int = 0) -> list[tuple[Voter, Query]]:
        """What must be answered before the next round can be played."""
        asking = [voter for voter in self.voters if voter.needs_prediction]
        guess, length = self._guess(draft_limit) if asking and draft_limit and self._ensemble.drafts else (b"", 0)
        return [(voter, self._query(voter, guess, length)) for voter in asking]

    def play(self) -> str:
        """Hold one vote, and return the characters that it completes."""
        ballots = [self._ballot(voter) for voter in self.voters]
        groups = self._rule.groups(ballots, [voter.weight for voter in self.voters])
        if groups:
            winner = self._rule.select(ballots, groups, self._call.temperature, self._rng)
        else:
            winner = self._grammar.last_resort() if self._grammar else END

        self.rounds += 1
        self._agreed_rounds += all(favourite(ballot).startswith(winner) for ballot in ballots if ballot)
        if self.trace is not None:
            self.trace.append(Round(ballots, [voter.resting for voter in self.voters], groups, winner))
        if winner == END:
            self.finish_reason = "stop"
            return ""
        for voter, ballot in zip(self.voters, ballots, strict=True):
            voter.carried = self._rule.carry(ballot, winner)
        return self.write(winner)

    def write(self, text: bytes) -> str:
        """Append `text` for every member, and return the characters that it completes."""
        counter, limit = self.voters[0].context, self._call.max_tokens
        if not self._solo and counter.written + len(text) > limit and self._is_whole(text):
            # Another member's token can be several of the first member's.
            while text and counter.written_after(text) > limit:
                text, self.finish_reason = text[:-1], "length"
        for voter in self.voters:
            voter.read(text, voter.top() if self._solo else None)
        self._drafter.read(text)
        if self._grammar:
            self._grammar.read(text)
        characters = self._utf8.decode(text)
        # Part of a character can take more tokens than the whole of it, so an ensemble counts only whole ones.
        spent = counter.written >= limit and (self._solo or self._is_whole(b""))
        if spent or any(voter.present and len(voter.context.tokens) >= voter.window for voter in self.voters):
            self.finish_reason = "length"
        return characters

    def _ballot(self, voter: Voter) -> Ballot:
        if not voter.present:
            return {}
        ranking = [] if voter.resting else voter.ranking(voter.top())
        if self._grammar:
            ranking = self._grammar.restrict(ranking)
        elif not self._solo:
            ranking = [(text, p) for text, p in ranking if self._continues_utf8(text)]
        return voter.with_carried(self._rule.ballot(ranking))

    def _is_whole(self, text: bytes) -> bool:
        return not ends_inside_character(self._utf8.getstate()[0] + text)

    def _continues_utf8(self, candidate: bytes) -> bool:
        unfinished = self._utf8.getstate()[0]
        if candidate == END:
            return not unfinished
        try:
            codecs.utf_8_decode(unfinished + candidate, "strict", False)
        except UnicodeDecodeError:
            return False
        return True

    def _guess(self, limit: int) -> tuple[bytes, int]:
        if self._grammar and (forced := self._grammar.forced()):
            return forced, limit
        guess, length = self._drafter.guess(limit)
        resting = next((voter for voter in self.voters if voter.resting), None)
        if resting and not guess.startswith(remainder := favourite(resting.carried)):
            return remainder, limit
        return guess, length

    def _query(self, voter: Voter, guess: bytes, draft_length: int) -> Query:
        tokens = voter.context.tokens
        room = max(1, min(self._call.max_tokens - self.voters[0].context.written, voter.window - len(tokens)))
        return Query(
            tokens=list(tokens),
            depth=max(self._ensemble.top_k, DEPTH_UNDER_GRAMMAR if self._grammar else DEPTH),
            temperature=self._ensemble.softmax_temperature,
            sequence=voter.sequence,
            room=room,
            draft=voter.context.continuation(guess)[: min(draft_length, room - 1)] if guess else [],
        )


def _rule(options: EnsembleOptions, solo: bool) -> PrefixRule:
    if solo:
        return SoloRule(options.top_k, options.threshold)
    if options.rule == "prefix":
        return PrefixRule(options.top_k, options.threshold)
    return ByteRule(options.top_k, options.threshold, product=options.rule == "byte_product")
