"""The job that scores given continuations of a prompt, under each member's own tokens."""

import itertools
from collections import deque
from collections.abc import Iterator, Sequence

from ensembles.engine.job import Claim, Emit, Job
from ensembles.errors import ContextOverflowError, InvalidInputError
from ensembles.members.base import Prediction, Query
from ensembles.ptoco.state import MemberSetup, MemberState
from ensembles.reply import Score
from ensembles.runtime.prefixes import common_prefix

TOKENS_A_QUERY = 192  # each needs logits over the whole vocabulary


class Scoring(Job[list[list[Score]]]):
    def __init__(self, setups: Sequence[MemberSetup], continuations: Sequence[bytes], end: bool) -> None:
        self._scorings = [_MemberScoring(setup, continuations if setup.weight else [], end) for setup in setups]
        self._open = {scoring.sequence: scoring for scoring in self._scorings if scoring.unasked}
        self.claims = {sequence: Claim(scoring.member, scoring.length) for sequence, scoring in self._open.items()}

    def advance(self, emit: Emit, draft_limit: int) -> list[Query]:
        return [scoring.query() for scoring in self._open.values() if scoring.unasked]

    def receive(self, sequence: int, prediction: Prediction) -> None:
        self._open[sequence].receive(prediction)

    def result(self, emit: Emit) -> list[list[Score]]:
        return [scoring.scores() for scoring in self._scorings]


class _MemberScoring:
    """One member's scores. A continuation can merge into the prompt's last tokens, so all start from before those."""

    def __init__(self, setup: MemberSetup, continuations: Sequence[bytes], end: bool) -> None:
        self.member, self.sequence = setup.member, MemberState(setup).sequence
        texts = [_tokenized(setup, text, end) for text in continuations]
        prompt = setup.prompt.tokens
        base = min((min(first, common_prefix(prompt, tokens)) for tokens, first in texts), default=len(prompt))
        if base == 0:
            raise InvalidInputError(f"A continuation merges into the first token that {self.member.name} would read.")
        self._base = prompt[:base]
        self._paths = [tokens[base:] for tokens, _ in texts]
        self._uncounted = [first - base for _, first in texts]
        self._logprobs: list[list[float]] = [[] for _ in texts]
        self.unasked = deque(self._parts())
        self.length = base + max(
            (skip + sum(map(len, self._pieces(skip, some))) for skip, some in self.unasked), default=0
        )

    def query(self) -> Query:
        skip, indices = self.unasked[0]
        tokens = self._base + self._paths[indices[0]][:skip]
        room = self.length - len(tokens)
        return Query(tokens, 0, sequence=self.sequence, room=room, continuations=self._pieces(skip, indices))

    def receive(self, prediction: Prediction) -> None:
        for index, logprobs in zip(self.unasked.popleft()[1], prediction.logprobs, strict=True):
            self._logprobs[index] += logprobs

    def scores(self) -> list[Score]:
        counted = (logprobs[skip:] for logprobs, skip in zip(self._logprobs, self._uncounted, strict=True))
        return [Score(sum(logprobs, 0.0), len(logprobs)) for logprobs in counted]

    def _parts(self) -> Iterator[tuple[int, list[int]]]:
        """For each query, the tokens already scored and the paths to go on with: short ones together, long ones cut."""
        together: list[int] = []
        for index, path in enumerate(self._paths):
            if len(path) > TOKENS_A_QUERY:
                yield from ((skip, [index]) for skip in range(0, len(path), TOKENS_A_QUERY))
            elif path:
                if sum(len(self._paths[other]) for other in (*together, index)) > TOKENS_A_QUERY:
                    yield 0, together
                    together = []
                together.append(index)
        if together:
            yield 0, together

    def _pieces(self, skip: int, indices: list[int]) -> list[list[int]]:
        return [self._paths[index][skip : skip + TOKENS_A_QUERY] for index in indices]


def _tokenized(setup: MemberSetup, text: bytes, end: bool) -> tuple[list[int], int]:
    """Prompt and continuation together, and the place of the first token that holds part of the continuation."""
    state, vocabulary, prompt = MemberState(setup), setup.member.vocabulary, setup.prompt.tokens
    if (at_least := len(text) // vocabulary.longest_token) > setup.window:
        raise ContextOverflowError.of(setup.member.name, f"at least {at_least}", setup.window)
    if text:
        state.read(text)
    tokens = state.context.tokens
    kept = common_prefix(prompt, tokens)
    before = len(vocabulary.spell(prompt[kept:]) + setup.prompt.lead)
    ends = itertools.accumulate(len(vocabulary.spell([token])) for token in tokens[kept:])
    first = kept + sum(offset <= before for offset in ends)
    if end:
        if vocabulary.end_token is None:
            raise InvalidInputError(f"{setup.member.name} has no end token to score. Leave out end=True.")
        tokens.append(vocabulary.end_token)
    if len(tokens) > setup.window:
        raise ContextOverflowError.of(setup.member.name, len(tokens), setup.window)
    return tokens, first
