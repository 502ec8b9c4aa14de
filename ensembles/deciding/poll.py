"""One question, and all that its voters have said about it."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

from ensembles.backends.calls import Completion, Results
from ensembles.deciding import answers
from ensembles.deciding.decision import Decision
from ensembles.deciding.finding import Finding
from ensembles.deciding.labelled import Neighbourhood
from ensembles.deciding.panel import Panel
from ensembles.deciding.question import Question
from ensembles.errors import IncompleteOutputError
from ensembles.reply import Usage

T = TypeVar("T")
Features = Mapping[str, float]


@dataclass
class Vote:
    """What one voter said."""

    replies: list[Completion] = field(default_factory=list)
    scores: dict[str, tuple[float, int]] = field(default_factory=dict)
    """The log-probability and the number of tokens of each text that it scored."""
    errors: list[Exception] = field(default_factory=list)
    notes: dict[str, Any] = field(default_factory=dict)
    """Whatever else the voter must remember, as plain JSON values."""

    def copy(self) -> "Vote":
        return Vote(list(self.replies), dict(self.scores), list(self.errors), copy.deepcopy(self.notes))

    @property
    def is_cut_off(self) -> bool:
        unfinished = any(isinstance(error, IncompleteOutputError) for error in self.errors)
        return unfinished or any(reply.finish_reason == "length" for reply in self.replies)


class Part(ABC):
    """One choice to be made: the whole answer, the value of one field, or whether one label applies."""

    is_whole: ClassVar[bool] = False

    @abstractmethod
    def key(self, poll: "Poll", answer: Completion) -> Hashable:
        """Equal for answers that agree on this part."""


class _Whole(Part):
    is_whole = True

    def key(self, poll: "Poll", answer: Completion) -> Hashable:
        return poll.key(answer)


WHOLE = _Whole()


@dataclass
class Poll:
    question: Question
    panel: Panel
    near: Neighbourhood = field(default_factory=Neighbourhood)
    allowed: Mapping[Hashable, Completion] | None = None
    """The labels that the question's own schema leaves, where it has a say. No other answer may then win."""
    votes: dict[str, Vote] = field(default_factory=dict)
    """By each voter's key."""
    errors: list[Exception] = field(default_factory=list)
    given: tuple[Any, Mapping[str, Any]] | None = None
    """The question and its variables as the app gave them."""
    findings: dict[Hashable, Finding] = field(default_factory=dict)
    candidates: list[Completion] = field(default_factory=list)
    """Those of every stage so far."""
    doubtful: Decision | None = None
    """The last decision that fell below its threshold."""
    failure: Exception | None = None
    """Why the last stage did not end the plan."""
    _spent: list[Usage] = field(default_factory=list)
    is_lone: bool = False
    """Whether the plan is one voter and no threshold, so that nothing could replace that voter's reply."""
    _memo: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def labels(self) -> Mapping[Hashable, Completion]:
        return self.panel.labels if self.allowed is None else self.allowed

    @property
    def usage(self) -> Usage:
        return sum(self._spent, Usage())

    def about(self, question: Question, panel: Panel, near: Neighbourhood, allowed: Any) -> "Poll":
        """A poll of other voters on another wording. Its candidates, errors and tokens count as this one's."""
        shared: dict[str, Any] = {"errors": self.errors, "candidates": self.candidates, "_spent": self._spent}
        return Poll(question, panel, near, allowed, **shared)

    def nominate(self, replies: Sequence[Completion], winner: Completion) -> int:
        """Add those that are new to the candidates, and return the winner's place."""
        known = set(map(id, self.candidates))
        self.candidates += [reply for reply in replies if id(reply) not in known]
        same = [reply for reply in (*replies, winner) if answers.spell(reply) == answers.spell(winner)]
        listed = winner if any(reply is winner for reply in replies) else same[0]
        if not any(one is listed for one in self.candidates):
            self.candidates.append(listed)
        return next(place for place, one in enumerate(self.candidates) if one is listed)

    def fail(self, error: Exception) -> None:
        self.failure = error
        if error not in self.errors:
            self.errors.append(error)

    def once(self, name: Hashable, compute: Callable[[], T]) -> T:
        """A fit weighs each poll many times over."""
        if name not in self._memo:
            self._memo[name] = compute()
        return self._memo[name]  # type: ignore[no-any-return]

    def key(self, answer: Completion) -> Hashable:
        if answer.text in self.panel.label_keys:
            return self.panel.label_keys[answer.text]
        return self.once(("key", answers.spell(answer)), lambda: self.panel.key(answer))

    def record(self, results: Results, vote: Vote | None = None) -> list[Completion]:
        """The results that are no errors. The errors are noted, as the voter's if they are one's."""
        errors = [result for result in results if isinstance(result, Exception)]
        self.errors += errors
        if vote:
            vote.errors += errors
        completions = [result for result in results if isinstance(result, Completion)]
        for completion in completions:
            self._spent.append((completion.decision or completion).usage)
            self.errors += completion.decision.errors if completion.decision else ()
        return completions

    def record_replies(self, results: Results, schema: answers.Schema, stop: Sequence[str], vote: Vote) -> None:
        """A reply that breaks the schema is an error, and no vote."""
        for completion in self.record(results, vote):
            checked = answers.checked(completion, schema, stop)
            if isinstance(checked, Exception):
                self.record([checked], vote)
            else:
                vote.replies.append(checked)
