"""The two ways to put exemplars and a question to a model: as chat turns, or as the paper's one text."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ensembles.backends.calls import Messages
from ensembles.chat.messages import Prompt, read_messages
from ensembles.deciding.examples import Selected, T, distinct_sets, shrunk
from ensembles.deciding.given import Given, text_only
from ensembles.deciding.options import PedalOptions
from ensembles.deciding.prompts import Prompts
from ensembles.deciding.question import Question, Wording
from ensembles.errors import InvalidInputError
from ensembles.rows.files import rows_of


class Layout(ABC):
    wording: Wording
    prompts: Prompts
    examples: Any
    sets: list[list[Any]]
    """The exemplars of each candidate, before any fit."""

    @abstractmethod
    def question(self, asked: Prompt | None, variables: Mapping[str, Any], options: Mapping[str, Any]) -> Question: ...

    @abstractmethod
    def prompt(self, question: Question, exemplars: Sequence[Any]) -> str | Messages: ...


class Turns(Layout):
    def __init__(self, options: PedalOptions, examples: Any) -> None:
        self.wording = Wording(
            options.system, options.prompt, options.for_models, options.passages, options.system_part
        )
        self.prompts = Prompts(None, None, "\n\n", options.selection_prompt, options.stop or [])
        self.examples = rows_of(examples, self.wording.fields, passages=options.passages) if examples else []
        self._checks_variables = bool(options.selection_prompt)
        distinct = {(row.key, row.solution): row for row in self.examples}
        arranged = arrange(list(distinct), options, may_shrink=not distinct)
        self.sets = [[distinct[key] for key in one_set] for one_set in arranged]

    def question(self, asked: Prompt | None, variables: Mapping[str, Any], options: Mapping[str, Any]) -> Question:
        question = self.wording.question(asked, variables, options)
        if self._checks_variables:
            self.prompts.check(question.variables)
        return question

    def prompt(self, question: Question, exemplars: Sequence[Any]) -> str | Messages:
        return self.wording.messages(question, exemplars)


class Text(Layout):
    def __init__(self, options: PedalOptions, examples: Any) -> None:
        if not isinstance(examples, Sequence):
            raise InvalidInputError(f"examples is a list of dicts; got {type(examples).__name__}.")
        self.wording = Wording(options.system, None, options.for_models)
        self.prompts = Prompts(
            options.prompt, options.example_prompt, options.example_separator, options.selection_prompt, options.stop
        )
        self.examples = examples
        texts = [self.prompts.exemplar(example, number) for number, example in enumerate(examples, 1)]
        self.sets = arrange(texts, options, may_shrink=isinstance(examples, Selected))

    def question(self, asked: Prompt | None, variables: Mapping[str, Any], options: Mapping[str, Any]) -> Question:
        if asked is None or isinstance(asked, str):
            variables = {**variables, **({} if asked is None else {"question": asked})}
            self.prompts.check(variables)
            return Question(variables, variables["question"], {**self.wording.options, **options})
        turns = [dict(turn) for turn in asked]
        users = [place for place, turn in enumerate(turns) if turn.get("role") == "user"]
        if not users or turns[-1].get("role") not in ("user", "tool"):
            raise InvalidInputError("PEDAL answers a question, so the last message must be the user's or a tool's.")
        last = users[-1]
        question = self.question(read_messages([text_only(turns[last])])[0].content, variables, options)
        return replace(question, before=turns[:last], after=turns[last + 1 :], given=Given(asking=turns[last]))

    def prompt(self, question: Question, exemplars: Sequence[Any]) -> str | Messages:
        """One text has no turns of its own, so those of a conversation go around it."""
        text = self.prompts.candidate(exemplars, question.variables)
        system = [{"role": "system", "content": self.wording.system}] if self.wording.system else []
        before = [*system, *question.before]
        if not (before or question.after or question.given.has_attachments):
            return text
        return question.given.restored([*before, {"role": "user", "content": text}, *question.after], len(before))


def arrange(pool: Sequence[T], options: PedalOptions, *, may_shrink: bool) -> list[list[T]]:
    """One set for each candidate. The paper's baselines are other arrangements of the same sets."""
    count = options.n_prompts if options.method in ("pedal", "ude") else 1
    size = options.n_shots
    if may_shrink:
        count, size = shrunk(len(set(pool)), count, size)
    sets = distinct_sets(pool, count, size, options.seed)
    if options.method == "ude":
        return [list(dict.fromkeys(exemplar for one_set in sets for exemplar in one_set))]
    return sets * options.n_prompts if options.method == "usc" else sets
