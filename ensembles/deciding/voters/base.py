"""What every voter is. Nothing outside a voter's own file asks which kind it is."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Protocol, Self

from ensembles.backends.calls import Backend, Call, Completion, Steps, is_lasting
from ensembles.chat.calls import SHARED
from ensembles.deciding.examples import within_window
from ensembles.deciding.panel import Panel
from ensembles.deciding.poll import Features, Part, Poll, Vote

KINDS: dict[str, type["Voter"]] = {}
UNLIKELY = -15.0  # log-probabilities below this all say the same


class Standings(Protocol):
    """How a fit's trial stands, for a kind of voter that decides whether to enter it."""

    panel: Panel
    polls: list["Poll"]
    voters: list["Voter"]
    """Those still in the trial."""
    exemplars: list[str]
    """The kinds of exemplars that may be shown."""
    rounds: int
    """How many slices of rows have been tried."""
    is_over: bool

    def best(self, voters: Iterable["Voter"]) -> "Voter": ...

    def best_for_its_time(self, voters: Iterable["Voter"]) -> "Voter": ...


@dataclass(frozen=True)
class Voter(ABC):
    """Its fields are plain data, which a file saves under its `kind`."""

    kind: ClassVar[str]
    phase: ClassVar[int] = 0
    """Within a stage, a later phase is asked once the earlier ones have proposed their answers."""

    models: tuple[int, ...] = ()
    """Places among the Pedal's models. Several stand for their PToco."""
    exemplars: str | int = "no"
    """"no", "fixed", "nearest", or the number of one of the paper's sets."""

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            KINDS[cls.kind] = cls

    @property
    def key(self) -> str:
        """Names its vote and its weights, so it must never change."""
        models = "+".join(str(model + 1) for model in self.models)
        return f"{self.kind} {models} with {self.exemplars} exemplars" if models else self.kind

    def name(self, panel: Panel) -> str:
        """For a report."""
        if not self.models:
            return self.kind
        who = " + ".join(panel.models[model].name for model in self.models)
        return f"{'PToco of ' if len(self.models) > 1 else ''}{who} with {self.exemplars} exemplars"

    # Voting.

    def ask(self, poll: Poll, proposed: Sequence[Completion]) -> Steps[None]:
        """Make whichever of its calls the poll does not yet hold. `proposed` are the earlier phases' answers."""
        yield from ()

    def replies(self, poll: Poll) -> list[Completion]:
        """What it generated."""
        return poll.votes[self.key].replies if self.key in poll.votes else []

    def proposals(self, poll: Poll) -> Sequence[Completion]:
        """The answers that it puts forward."""
        return self.replies(poll)

    @abstractmethod
    def features(self, poll: Poll, part: Part, proposed: Sequence[Completion]) -> Mapping[Hashable, Features]:
        """What speaks for each candidate, by its key in `part`."""

    # Being fitted.

    @classmethod
    def entrants(cls, trial: Standings) -> Sequence["Voter"]:
        """The voters of this kind that are worth trying now. A fit asks at its start and after each slice of rows."""
        return []

    def answer(self, poll: Poll) -> Completion | None:
        """What it would answer alone."""
        return next(iter(self.proposals(poll)), None)

    def can_answer(self, panel: Panel) -> bool:
        """False if it only weighs the answers of others."""
        return True

    def fitted(self, polls: Sequence[Poll]) -> Self:
        """With whatever it learns from the rows that it was tried on."""
        return self

    @property
    def prior(self) -> Features:
        """Shipped weights for its features, from which a fit starts."""
        return {}

    @property
    def is_baseline(self) -> bool:
        """Whether it is what a user would do without an ensemble."""
        return False

    @property
    def needs(self) -> frozenset["Voter"]:
        """Itself, and the voters whose prompts it finds cached, without which its measured time would not hold."""
        return frozenset([self])

    def tolerates(self, error: Exception) -> bool:
        """Whether the error is part of how this voter does, as opposed to an outage."""
        return is_lasting(error)

    # What voters share.

    def shown(self, poll: Poll) -> Sequence[Any]:
        """Its exemplars for this question."""
        labelled = poll.panel.labelled
        if isinstance(self.exemplars, int):
            return poll.panel.layout.sets[self.exemplars]
        if self.exemplars == "nearest":
            return labelled.exemplars(poll.near)
        return labelled.fixed if self.exemplars == "fixed" else []

    def backend(self, poll: Poll) -> Backend:
        return poll.panel.backend(self.models)

    def call(self, poll: Poll, exemplars: Sequence[Any]) -> Call:
        layout, question = poll.panel.layout, poll.question
        prompt, backend = layout.prompt(question, exemplars), self.backend(poll)
        return Call(prompt, layout.prompts.stop, options=question.options, to=backend, logprobs=True)

    def score(self, poll: Poll, answers: Iterable[Completion]) -> Steps[None]:
        """Have its model score those of the answers that it has not yet scored."""
        vote = poll.votes.setdefault(self.key, Vote())
        texts = tuple(text for text in dict.fromkeys(map(_continuation, answers)) if text not in vote.scores)
        if not texts or vote.errors:
            return
        results = yield from within_window(
            lambda exemplars: [replace(self.call(poll, exemplars), continuations=texts)], self.shown(poll)
        )
        for completion in poll.record(results, vote):
            vote.scores.update(zip(texts, completion.numbers, strict=True))

    def likelihood(self, poll: Poll, answer: Completion) -> tuple[float, int]:
        """The log-probability that `score` found, and the number of tokens."""
        total, tokens = poll.votes[self.key].scores.get(_continuation(answer), (UNLIKELY, 1))
        return max(total, 100 * UNLIKELY), tokens

    def entry(self) -> dict[str, Any]:
        return {"kind": self.kind, **asdict(self)}


def voter_of(entry: Mapping[str, Any]) -> Voter:
    """The inverse of `Voter.entry`."""
    fields: dict[str, Any] = {name: tuple(value) if isinstance(value, list) else value for name, value in entry.items()}
    return KINDS[fields.pop("kind")](**fields)


def replies_of(poll: Poll, voters: Iterable[Voter]) -> list[Completion]:
    return [reply for voter in voters for reply in voter.replies(poll)]


def proposals_of(poll: Poll, voters: Iterable[Voter]) -> list[Completion]:
    return [proposal for voter in voters for proposal in voter.proposals(poll)]


def _continuation(answer: Completion) -> str:
    """An answer as the text whose likelihood is taken."""
    return SHARED.spell(answer.tool_calls) or answer.text
