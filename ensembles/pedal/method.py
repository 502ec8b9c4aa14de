"""PEDAL: sections 3.1 and 3.2 of the paper, and its baselines from section 4.2.

It yields the calls it wants made and is sent their results, so it knows no model or framework.
"""

import random
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from pydantic import Field

from ensembles.errors import InvalidInputError
from ensembles.options import Options
from ensembles.pedal import answers, exemplars, selection
from ensembles.pedal.calls import Backend, Call, Completion, Messages, Results, is_overflow
from ensembles.pedal.calls import Steps as Steps
from ensembles.pedal.decision import DecidedBy
from ensembles.pedal.decision import Decision as Decision
from ensembles.pedal.exemplars import T
from ensembles.pedal.prompts import Prompts
from ensembles.reply import Usage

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


class Method:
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
        if not isinstance(examples, Sequence):
            raise InvalidInputError(f"examples is a list of dicts; got {type(examples).__name__}.")
        return self.arrange([self.prompts.exemplar(example, number) for number, example in enumerate(examples, 1)])

    def arrange(self, pool: Sequence[T]) -> list[list[T]]:
        """3.1: one set for each candidate. The baselines are other arrangements of the same sets."""
        options = self.options
        count = options.n_prompts if options.method in ("pedal", "ude") else 1
        sets = exemplars.distinct_sets(pool, count, options.n_shots, options.seed)
        if options.method == "ude":
            return [list(dict.fromkeys(exemplar for one_set in sets for exemplar in one_set))]
        return sets * options.n_prompts if options.method == "usc" else sets

    def steps(
        self, variables: Mapping[str, Any], sets: Sequence[Sequence[str]], judge_window: int | None = None
    ) -> Steps[Decision]:
        """The whole method, on text prompts for one model."""
        self.prompts.check(variables)
        calls = self.calls([self.prompts.candidate(one_set, variables) for one_set in sets])
        return Vote(self, variables, judge_window=judge_window).decide(calls)

    def calls(self, prompts: Sequence[str | Messages]) -> list[Call]:
        options, calls = self.options, [Call(prompt, self.prompts.stop) for prompt in prompts]
        if options.method != "usc":
            return calls
        temperature, first = options.temperature or USC_TEMPERATURE, options.seed * options.n_prompts
        return [replace(call, temperature=temperature, seed=seed) for seed, call in enumerate(calls, first)]


class Vote:
    """One question. With `count_texts`, equal texts are votes for one answer, as equal calls and values always are."""

    def __init__(
        self,
        method: Method,
        variables: Mapping[str, Any],
        judge: Backend | None = None,
        *,
        judge_window: int | None = None,
        count_texts: bool = False,
        min_confidence: float = 0.0,
    ) -> None:
        self._options, self._prompts = method.options, method.prompts
        self._variables = variables
        self._judged_by, self._judge_window = judge, judge_window
        self._count_texts = count_texts
        self._min_confidence = min_confidence
        self._rng = random.Random(f"{self._options.seed} {variables['question']}".encode(errors="replace"))
        self._completions: list[Completion] = []
        self._candidates: list[str] = []
        self._answers: list[Hashable] = []
        self._asked = 0
        self._errors: list[Exception] = []
        self._usage = Usage()

    def decide(self, calls: list[Call]) -> Steps[Decision]:
        yield from self._gather(calls)
        selected, decided_by = yield from self._select()
        answer, confidence = self._completions[selected], self._share(selected)
        return Decision(answer, self._candidates, selected, decided_by, confidence, False, self._errors, self._usage)

    def _gather(self, calls: list[Call]) -> Steps[None]:
        """3.1: one candidate for each call; with `early_stop`, only as many as could still change the vote."""
        while calls:
            count = selection.votes_to_settle(self._votes(), len(calls)) if self._options.early_stop else len(calls)
            if count == 0:
                break
            results = yield calls[:count]
            for call, result in zip(calls, results, strict=False):
                self._add(call, result)
            calls = calls[count:]
        if not self._candidates:
            raise self._errors[0]

    def _add(self, call: Call, result: Completion | Exception) -> None:
        self._asked += 1
        for completion in self._completed([result]):
            if isinstance(checked := answers.checked(completion, call), Exception):
                self._errors.append(checked)
                return
            self._completions.append(checked)
            self._candidates.append(answers.spell(checked))
            self._answers.append(self._extract(checked))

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
        # An answer that will be set aside as doubtful is not worth a judge.
        chosen = (yield from self._judge(running)) if max(map(self._share, running)) >= self._min_confidence else []
        if len(chosen) == 1:
            return chosen[0], "judge"
        return selection.most_central(candidates, chosen or running), "centrality_fallback"

    def _judge(self, order: list[int]) -> Steps[list[int]]:
        """The candidates that the judge named most often: none if it was of no use."""
        orders = [order[turn:] + order[:turn] for turn in range(len(order) if self._options.rotate_judge else 1)]
        limit = max(len(self._candidates[index]) for index in order)
        if window := self._judged_by.window if self._judged_by else self._judge_window:
            room = window * CHARACTERS_PER_TOKEN - len(self._prompts.selection([], self._variables))
            limit = min(limit, max(SHORTEST_EXCERPT, room // len(order)))
        while True:
            shown = [[selection.excerpt(self._candidates[index], limit) for index in one] for one in orders]
            prompts = [self._prompts.selection(texts, self._variables) for texts in shown]
            results = yield [Call(prompt, JUDGE_STOP, True, to=self._judged_by) for prompt in prompts]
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

    def _extract(self, completion: Completion) -> Hashable:
        extract = self._options.extract_answer
        if extract is None or not completion.text or completion.tool_calls:
            return answers.key(completion) if self._count_texts or answers.is_structured(completion) else None
        try:
            answer = extract(completion.text)
        except Exception as error:  # a candidate without an answer in it has no vote
            self._errors.append(error)
            return None
        if isinstance(answer, list):  # as from re.findall
            answer = tuple(answer) or None
        if not isinstance(answer, Hashable):
            raise InvalidInputError(f"extract_answer must return something hashable; got {type(answer).__name__}.")
        return answer

    def _share(self, index: int) -> float:
        """Of all the voters asked, those that gave this candidate's answer."""
        words = self._candidates[index].split()
        same = sum(candidate.split() == words for candidate in self._candidates) if words else 0
        return max(same, self._votes()[self._answers[index]]) / self._asked

    def _votes(self) -> Counter[Hashable]:
        return Counter(answer for answer in self._answers if answer not in (None, ""))
