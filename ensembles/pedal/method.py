"""PEDAL: sections 3.1 and 3.2 of the paper, and its baselines from section 4.2.

`Pedal.steps` yields the calls it wants made and is sent their results, so it knows no model or framework.
`calls.run` and `calls.arun` drive it.
"""

import random
from collections import Counter
from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from pydantic import Field

from ensembles.errors import InvalidInputError
from ensembles.options import Options
from ensembles.pedal import exemplars, selection
from ensembles.pedal.calls import Call, Completion, Results, is_overflow
from ensembles.pedal.prompts import Prompts
from ensembles.reply import Usage

T = TypeVar("T")
Steps = Generator[list[Call], Results, T]
DecidedBy = Literal["only_candidate", "agreement", "majority", "judge", "centrality_fallback"]

USC_TEMPERATURE = 0.7
CHARACTERS_PER_TOKEN = 3  # a first guess at what fits the judge; an overflow halves it
SHORTEST_EXCERPT = 40
JUDGE_STOP = ("\nQuestion:",)


class PedalOptions(Options):
    method: Literal["pedal", "greedy", "usc", "ude"] = "pedal"
    n_prompts: int = Field(3, ge=1)
    n_shots: int = Field(3, ge=1)
    seed: int = 0
    extract_answer: Callable[[str], Hashable] | None = None
    early_stop: bool = False
    rotate_judge: bool = False
    temperature: float | None = Field(None, gt=0)
    prompt: str | None = None
    example_prompt: str | None = None
    example_separator: str = "\n\n"
    selection_prompt: str | None = None
    stop: list[str] | None = None
    max_attempts: int = Field(3, ge=1)


@dataclass(frozen=True)
class Decision:
    candidates: list[str]
    selected: int
    decided_by: DecidedBy
    failures: list[str]
    finish_reason: str | None
    """The selected candidate's, where the model reports one."""
    usage: Usage

    @property
    def text(self) -> str:
        return self.candidates[self.selected]

    def metadata(self) -> dict[str, Any]:
        return {
            key: getattr(self, key) for key in ("candidates", "selected", "decided_by", "failures", "finish_reason")
        }


class Pedal:
    def __init__(self, options: PedalOptions) -> None:
        if options.early_stop and options.extract_answer is None:
            raise InvalidInputError("early_stop counts votes, so it needs extract_answer.")
        if options.temperature is not None and options.method != "usc":
            raise InvalidInputError(f'Only method="usc" samples; {options.method!r} would ignore temperature.')
        self.options = options
        self.prompts = Prompts(
            options.prompt, options.example_prompt, options.example_separator, options.selection_prompt, options.stop
        )

    def exemplar_sets(self, examples: Sequence[Mapping[str, Any]]) -> list[list[str]]:
        """3.1: one set for each candidate. The baselines are other arrangements of the same sets."""
        options = self.options
        if not isinstance(examples, Sequence):
            raise InvalidInputError(f"examples is a list of dicts; got {type(examples).__name__}.")
        pool = [self.prompts.exemplar(example, number) for number, example in enumerate(examples, 1)]
        count = options.n_prompts if options.method in ("pedal", "ude") else 1
        sets = exemplars.distinct_sets(pool, count, options.n_shots, options.seed)
        if options.method == "ude":
            return [list(dict.fromkeys(exemplar for one_set in sets for exemplar in one_set))]
        return sets * options.n_prompts if options.method == "usc" else sets

    def steps(
        self, variables: Mapping[str, Any], sets: Sequence[Sequence[str]], judge_window: int | None = None
    ) -> Steps[Decision]:
        return _Question(self, variables, judge_window).decide(sets)


class _Question:
    def __init__(self, pedal: Pedal, variables: Mapping[str, Any], judge_window: int | None) -> None:
        self._options, self._prompts = pedal.options, pedal.prompts
        self._variables = variables
        self._judge_window = judge_window
        self._prompts.check(variables)
        self._rng = random.Random(f"{self._options.seed} {variables['question']}".encode(errors="replace"))
        self._candidates: list[str] = []
        self._finish_reasons: list[str | None] = []
        self._answers: list[Hashable] = []
        self._errors: list[Exception] = []
        self._usage = Usage()

    def decide(self, sets: Sequence[Sequence[str]]) -> Steps[Decision]:
        yield from self._gather([self._call(one_set, index) for index, one_set in enumerate(sets)])
        selected, decided_by = yield from self._select()
        failures = [f"{type(error).__name__}: {error}" for error in self._errors]
        return Decision(self._candidates, selected, decided_by, failures, self._finish_reasons[selected], self._usage)

    def _call(self, exemplar_set: Sequence[str], index: int) -> Call:
        prompt, options = self._prompts.candidate(exemplar_set, self._variables), self._options
        if options.method != "usc":
            return Call(prompt, self._prompts.stop)
        seed = options.seed * options.n_prompts + index
        return Call(prompt, self._prompts.stop, temperature=options.temperature or USC_TEMPERATURE, seed=seed)

    def _gather(self, calls: list[Call]) -> Steps[None]:
        """3.1: one candidate for each call; with `early_stop`, only as many as could still change the vote."""
        while calls:
            count = selection.votes_to_settle(self._votes(), len(calls)) if self._options.early_stop else len(calls)
            if count == 0:
                break
            results = yield calls[:count]
            calls = calls[count:]
            for completion in self._completed(results):
                self._candidates.append(self._prompts.trim(completion.text))
                ran_on = self._candidates[-1] != completion.text.strip()
                self._finish_reasons.append("stop" if ran_on else completion.finish_reason)
                self._answers.append(self._extract(self._candidates[-1]))
        if not self._candidates:
            raise self._errors[0]

    def _select(self) -> Steps[tuple[int, DecidedBy]]:
        """3.2: the most consistent candidate, without the judge where that is plain."""
        candidates = self._candidates
        running = [index for index, text in enumerate(candidates) if text] or [0]
        if len(running) == 1:
            return running[0], "only_candidate"
        if len({tuple(candidates[index].split()) for index in running}) == 1:
            return running[0], "agreement"
        self._rng.shuffle(running)  # judges favour a position, which must not mean an exemplar set
        if votes := self._votes():
            leaders = [answer for answer, count in votes.items() if count == max(votes.values())]
            running = [index for index in running if self._answers[index] in leaders]
            if len(leaders) == 1:
                return selection.most_central(candidates, running), "majority"
        chosen = yield from self._judge(running)
        if len(chosen) == 1:
            return chosen[0], "judge"
        return selection.most_central(candidates, chosen or running), "centrality_fallback"

    def _judge(self, order: list[int]) -> Steps[list[int]]:
        """The candidates that the judge named most often: none if it was of no use."""
        orders = [order[turn:] + order[:turn] for turn in range(len(order) if self._options.rotate_judge else 1)]
        limit = max(len(self._candidates[index]) for index in order)
        if self._judge_window:
            room = self._judge_window * CHARACTERS_PER_TOKEN - len(self._prompts.selection([], self._variables))
            limit = min(limit, max(SHORTEST_EXCERPT, room // len(order)))
        while True:
            shown = [[selection.excerpt(self._candidates[index], limit) for index in one] for one in orders]
            results = yield [Call(self._prompts.selection(texts, self._variables), JUDGE_STOP, True) for texts in shown]
            if limit < 2 * SHORTEST_EXCERPT or not any(map(is_overflow, results)):
                break
            limit //= 2
        named: Counter[int] = Counter()
        for one, result in zip(orders, results, strict=True):
            for completion in self._completed([result]):
                if (position := selection.read_choice(completion.text, len(one))) is not None:
                    named[one[position]] += 1
        return [index for index in order if named and named[index] == max(named.values())]

    def _completed(self, results: Results) -> list[Completion]:
        completions = [result for result in results if isinstance(result, Completion)]
        self._errors += [result for result in results if isinstance(result, Exception)]
        self._usage = sum((completion.usage for completion in completions), self._usage)
        return completions

    def _extract(self, candidate: str) -> Hashable:
        try:
            answer = self._options.extract_answer(candidate) if self._options.extract_answer and candidate else None
        except Exception as error:  # a candidate without an answer in it has no vote
            self._errors.append(error)
            return None
        if isinstance(answer, list):  # as from re.findall
            answer = tuple(answer) or None
        if not isinstance(answer, Hashable):
            raise InvalidInputError(f"extract_answer must return something hashable; got {type(answer).__name__}.")
        return answer

    def _votes(self) -> Counter[Hashable]:
        return Counter(answer for answer in self._answers if answer not in (None, ""))
