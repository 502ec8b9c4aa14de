"""The rounds of one request. It says what it needs to know and never calls a member itself.

while not decoding.finish_reason:
    for state, query in decoding.queries():
        state.receive(answer_to(query))
    text += decoding.play()
"""

import codecs
import random
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ensembles.members.tokens.vocabulary import ends_inside_character
from ensembles.options import CallOptions, EnsembleOptions
from ensembles.ptoco import filters, sampling
from ensembles.ptoco.drafts import Drafter
from ensembles.ptoco.filters import Constraint, Filter
from ensembles.ptoco.logprobs import Odds
from ensembles.ptoco.rules import BYTE_RULE_DEPTH, ByteRule
from ensembles.ptoco.state import MemberSetup, MemberState
from ensembles.ptoco.vote import END, Ballot, Group, PrefixRule, Ranking, Round, favourite, tally
from ensembles.runtime.queries import Query, TopK, likeliest

# Deeper than any ballot, so that something is left once control tokens or illegal ones are struck out.
DEPTH = BYTE_RULE_DEPTH
DEPTH_UNDER_GRAMMAR = 100
DEPTH_FOR_LOGITS = 256  # stands in for all tokens, where a member gives no logits


class Decoding:
    def __init__(
        self,
        setups: Sequence[MemberSetup],
        ensemble: EnsembleOptions,
        call: CallOptions,
        grammar: Constraint | None = None,
    ) -> None:
        self.states = [MemberState(setup) for setup in setups]
        self.finish_reason: Literal["stop", "length"] | None = None
        self.trace: list[Round] | None = [] if call.trace else None
        self.odds: list[Odds] | None = [] if call.logprobs else None
        self.rounds = 0
        self._agreed_rounds = 0
        self._ensemble, self._call, self._grammar = ensemble, call, grammar
        self._depth = max(ensemble.ballot_limits[0], DEPTH_UNDER_GRAMMAR if grammar else DEPTH, 2 * call.top_logprobs)
        self._rule = self._new_rule()
        self._rng = random.Random(call.seed)
        self._utf8 = codecs.getincrementaldecoder("utf-8")("ignore")
        self._drafter = Drafter(setups[0].member.vocabulary.spell(setups[0].prompt.tokens))

    @property
    def agreement(self) -> float:
        return self._agreed_rounds / self.rounds if self.rounds else 1.0

    def queries(self, draft_limit: int = 0) -> list[tuple[MemberState, Query]]:
        """What must be answered before the next round can be played."""
        asking = [state for state in self.states if state.needs_prediction]
        guess, length = self._guess(draft_limit) if asking and draft_limit and self._ensemble.drafts else (b"", 0)
        return [(state, self._query(state, guess, length)) for state in asking]

    def play(self) -> str:
        """Hold one vote, and return the characters that it completes: rankings, filters, the rule, the choice."""
        tops = [self._top(state) if state.present and not state.resting else [] for state in self.states]
        rankings = self._filtered(tops)
        ballots = [state.with_carried(self._rule.ballot(r)) for state, r in zip(self.states, rankings, strict=True)]
        groups = self._rule.groups(ballots, [state.weight for state in self.states])
        winner = self._choose(ballots, groups) if groups else self._grammar.last_resort() if self._grammar else END

        self.rounds += 1
        self._agreed_rounds += all(favourite(ballot).startswith(winner) for ballot in ballots if ballot)
        if self.trace is not None:
            self.trace.append(Round(ballots, [state.resting for state in self.states], groups, winner))
        odds = self._odds(tops, groups, winner) if self.odds is not None else {}
        if winner == END:
            self.finish_reason = "stop"
            if self.odds is not None:
                self.odds.append(Odds(b"", odds.get(END, 1.0), odds))
            return ""
        for state, ballot in zip(self.states, ballots, strict=True):
            state.carried = self._rule.carry(ballot, winner)
        return self.write(winner, tops[0], odds)

    def write(self, text: bytes, proposed: TopK | None = None, odds: Ballot | None = None) -> str:
        """Append `text` for every member, and return the characters that it completes."""
        written = self._append(text, proposed)
        if self.odds is not None:
            rivals = odds if odds and text in odds else {text: 1.0}  # what nobody proposed was forced
            self.odds.append(Odds(written, rivals[text], rivals))
        self._drafter.read(written)
        if self._grammar:
            self._grammar.read(written)
        characters = self._utf8.decode(written)
        full = any(state.present and len(state.context.tokens) >= state.window for state in self.states)
        if written != text or full or self._is_spent():
            self.finish_reason = "length"
        return characters

    # The steps of a round. `Solo` replaces these.

    @property
    def _wants_logits(self) -> bool:
        return sampling.penalises(self._call)

    def _new_rule(self) -> PrefixRule:
        rule, limits = self._ensemble.rule, self._ensemble.ballot_limits
        return PrefixRule(*limits) if rule == "prefix" else ByteRule(*limits, product=rule == "byte_product")

    def _top(self, state: MemberState) -> TopK:
        return self._distribution(state).top(self._depth) if self._wants_logits and state.top() else state.top()

    def _filters(self) -> list[Filter]:
        legal = filters.allowed_by(self._grammar) if self._grammar else filters.valid_utf8(self._utf8.getstate()[0])
        return [legal] if self.rounds else [legal, filters.end_only_if_unanimous]

    def _choose(self, ballots: list[Ballot], groups: list[Group]) -> bytes:
        temperature, scores = self._call.temperature, np.array([group.score for group in groups])
        if temperature and scores.any():
            p = sampling.tempered(scores, temperature)
            kept = likeliest(p, sampling.count_kept(p, self._call, len(groups)))
            groups = [groups[place] for place in sorted(kept)]
        return self._rule.select(ballots, groups, temperature, self._rng)

    def _odds(self, tops: list[TopK], groups: list[Group], winner: bytes) -> Ballot:
        """For the winner and each other group, the members' mean probability of going on with those bytes."""
        total = sum(state.weight for state in self.states if state.present)
        votes = [
            (text, p * state.weight / total)
            for state, ranking in zip(self.states, self._filtered(tops), strict=True)
            for text, p in state.with_carried(tally(ranking)).items()
        ]
        prefixes = [winner if winner.startswith(group.prefix) else group.prefix for group in groups]
        return {prefix: sum(p for text, p in votes if text.startswith(prefix)) for prefix in prefixes}

    def _append(self, text: bytes, proposed: TopK | None) -> bytes:
        """As much of `text` as `max_tokens` allows: another member's token can be several of the first member's."""
        counter, limit = self.states[0].context, self._call.max_tokens
        if counter.written + len(text) > limit and self._is_whole(text):
            while text and counter.written_after(text) > limit:
                text = text[:-1]
        for state in self.states:
            state.read(text)
        return text

    def _is_spent(self) -> bool:
        """Part of a character can take more tokens than the whole of it, so only whole ones count."""
        return self.states[0].context.written >= self._call.max_tokens and self._is_whole(b"")

    # What the steps share.

    def _filtered(self, tops: list[TopK]) -> list[Ranking]:
        rankings = [state.ranking(top) for state, top in zip(self.states, tops, strict=True)]
        for narrow in self._filters():
            rankings = narrow(rankings)
        return rankings

    def _distribution(self, state: MemberState) -> sampling.Distribution:
        own = sampling.Distribution.of(state.top(), state.logits(), self._ensemble.softmax_temperature)
        return own.penalised(state.context.tokens, state.context.written, self._call)

    def _is_whole(self, text: bytes) -> bool:
        return not ends_inside_character(self._utf8.getstate()[0] + text)

    def _guess(self, limit: int) -> tuple[bytes, int]:
        if self._grammar and (forced := self._grammar.forced()):
            return forced, limit
        guess, length = self._drafter.guess(limit)
        resting = next((state for state in self.states if state.resting), None)
        if resting and not guess.startswith(remainder := favourite(resting.carried)):
            return remainder, limit
        return guess, length

    def _query(self, state: MemberState, guess: bytes, draft_length: int) -> Query:
        tokens = state.context.tokens
        room = max(1, min(self._call.max_tokens - self.states[0].context.written, state.window - len(tokens)))
        return Query(
            tokens=list(tokens),
            depth=max(self._depth, DEPTH_FOR_LOGITS) if self._wants_logits else self._depth,
            temperature=self._ensemble.softmax_temperature,
            sequence=state.sequence,
            room=room,
            draft=state.context.continuation(guess)[: min(draft_length, room - 1)] if guess else [],
            wants_logits=self._wants_logits,
        )
