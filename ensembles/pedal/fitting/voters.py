"""The voters, and asking them about a question."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ensembles.chat.calls import SHARED
from ensembles.pedal import answers, selection
from ensembles.pedal.backends import Local
from ensembles.pedal.calls import Backend, Call, Completion, Steps, together
from ensembles.pedal.fitting.labelled import Labelled, Surroundings
from ensembles.pedal.method import USC_TEMPERATURE, PedalOptions
from ensembles.pedal.wording import Question, Wording
from ensembles.ptoco.ensemble import PToco
from ensembles.reply import Usage
from ensembles.rows.files import Row
from ensembles.scoring.scorers import scorer_for
from ensembles.scoring.values import as_text, canonical

SAMPLES = 5
Exemplars = Literal["no", "fixed", "nearest"]


@dataclass(frozen=True, order=True)
class Voter:
    kind: Literal["greedy", "samples", "labels", "likelihood", "neighbours"]
    """It writes an answer or several, scores every label or the others' answers, or is the labelled rows themselves."""
    models: tuple[int, ...] = ()
    """Several are their PToco."""
    exemplars: Exemplars = "no"

    @property
    def writes(self) -> bool:
        return self.kind in ("greedy", "samples")

    @property
    def with_needs(self) -> frozenset["Voter"]:
        """With the voters whose prompts it finds cached, without which its measured time would not hold."""
        reads = () if self.kind == "labels" else self.models
        return frozenset([self, *(Voter("greedy", (model,), self.exemplars) for model in reads)])

    def __str__(self) -> str:
        models = "+".join(str(model + 1) for model in self.models)
        return f"{self.kind} {models} with {self.exemplars} exemplars" if models else self.kind


NEIGHBOURS = Voter("neighbours")


@dataclass
class Case:
    """One question, and what has been heard about it."""

    question: Question
    around: Surroundings
    written: dict[Voter, list[Completion]] = field(default_factory=dict)
    scored: dict[Voter, dict[str, tuple[float, int]]] = field(default_factory=dict)
    """The log-probability and the number of tokens of each continuation."""
    errors: list[Exception] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    memo: dict[Hashable, Any] = field(default_factory=dict)

    def candidates(self, voters: Iterable[Voter]) -> list[Completion]:
        return [completion for voter in voters for completion in self.written.get(voter, ())]


class Panel:
    """The models with everything that words and reads their answers."""

    def __init__(
        self,
        models: Sequence[Backend],
        wording: Wording,
        labelled: Labelled,
        scorer: str,
        options: PedalOptions,
    ) -> None:
        self.models, self.wording, self.labelled, self.scorer = models, wording, labelled, scorer
        self._extract = options.extract_answer
        self._stop = tuple(options.stop or ())
        self._keys: dict[str, Hashable] = {}
        self._ensembles: dict[tuple[int, ...], Local] = {}

    def name(self, voter: Voter) -> str:
        if voter == NEIGHBOURS:
            return "the nearest labelled rows"
        who = " + ".join(self.models[model].name for model in voter.models)
        does = {"samples": ", sampled", "labels": ", scoring labels", "likelihood": ", scoring answers"}
        return (
            f"{'PToco of ' * (len(voter.models) > 1)}{who} with {voter.exemplars} exemplars{does.get(voter.kind, '')}"
        )

    def key(self, completion: Completion) -> Hashable:
        """Equal for answers that say the same."""
        scorer = scorer_for(self.scorer, [])
        try:
            read = self._extract(completion.text) if self._extract else scorer.read(answers.output(completion))
        except Exception:  # as before a fit, the user's function may fail where there is no answer
            read = None
        return answers.key(completion) if read is None else canonical(read) if isinstance(read, list) else read

    def key_of_answer(self, answer: Any) -> Hashable:
        """For a labelled row's answer."""
        if (text := as_text(answer)) not in self._keys:
            self._keys[text] = self.key(answers.written(answer, self.wording.options.get("json_schema")))
        return self._keys[text]

    def labels(self, question: Question) -> list[Completion]:
        return self.labelled.written_labels(question.schema)

    def exemplars(self, case: Case, voter: Voter) -> Sequence[Row]:
        if voter.exemplars == "nearest":
            return case.around.nearest_rows()
        return self.labelled.fixed if voter.exemplars == "fixed" else []

    def call(self, case: Case, voter: Voter) -> Call:
        messages = self.wording.messages(case.question, self.exemplars(case, voter))
        return Call(messages, self._stop, options=case.question.options, to=self._backend(voter.models))

    def hear(self, case: Case, voters: Sequence[Voter]) -> Steps[None]:
        yield from together([self.consult(case, voter, voters) for voter in voters if voter.kind != "likelihood"])
        yield from together([self.consult(case, voter, voters) for voter in voters if voter.kind == "likelihood"])

    def consult(self, case: Case, voter: Voter, others: Sequence[Voter]) -> Steps[None]:
        """Ask a voter whatever it has not yet said about the case."""
        if voter.writes and voter not in case.written:
            case.written[voter] = []
            yield from self._sample(case, voter) if voter.kind == "samples" else self._write(case, voter, [None])
        elif voter.kind in ("labels", "likelihood"):
            known = case.scored.setdefault(voter, {})
            scorable = self.labels(case.question) if voter.kind == "labels" else case.candidates(others)
            if texts := tuple(text for text in dict.fromkeys(map(continuation, scorable)) if text not in known):
                for completion in self._note(case, (yield [replace(self.call(case, voter), continuations=texts)])):
                    known.update(zip(texts, completion.numbers, strict=True))

    def _sample(self, case: Case, voter: Voter) -> Steps[None]:
        """Only as many as could still change which answer leads."""
        drawn = 0
        while count := selection.votes_to_settle(Counter(map(self.key, case.written[voter])), SAMPLES - drawn):
            yield from self._write(case, voter, range(drawn, drawn + count))
            drawn += count

    def _write(self, case: Case, voter: Voter, seeds: Iterable[int | None]) -> Steps[None]:
        call = self.call(case, voter)
        sample = replace(call, temperature=USC_TEMPERATURE)
        results = yield [call if s is None else replace(sample, seed=s).with_options(call.options) for s in seeds]
        for completion in self._note(case, results):
            checked = answers.checked(completion, call)
            if isinstance(checked, Exception):
                case.errors.append(checked)
            else:
                case.written[voter].append(checked)

    def _note(self, case: Case, results: Sequence[Completion | Exception]) -> list[Completion]:
        completions = [result for result in results if isinstance(result, Completion)]
        case.errors += [result for result in results if isinstance(result, Exception)]
        case.usage = sum((completion.usage for completion in completions), case.usage)
        return completions

    def _backend(self, models: tuple[int, ...]) -> Backend:
        if len(models) == 1:
            return self.models[models[0]]
        if models not in self._ensembles:
            chosen = [model for index in models if isinstance(model := self.models[index], Local)]
            members = [member for model in chosen for member in model.ensemble.members]
            self._ensembles[models] = Local(PToco(members), chosen[0].defaults)
        return self._ensembles[models]

    def close(self) -> None:
        for backend in filter(None, [*self._ensembles.values(), self.labelled.embedder]):
            backend.close()


def continuation(completion: Completion) -> str:
    """An answer as the text whose likelihood is taken."""
    return SHARED.spell(completion.tool_calls) or completion.text
