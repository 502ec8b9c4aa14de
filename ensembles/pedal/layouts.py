"""The two ways to put exemplars and a question to a model: as chat turns, or as the paper's one text."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ensembles.chat.messages import Prompt
from ensembles.errors import InvalidInputError
from ensembles.pedal.calls import Messages
from ensembles.pedal.exemplars import Drawn
from ensembles.pedal.method import Method, PedalOptions
from ensembles.pedal.wording import Question, Wording
from ensembles.rows.files import rows_of


class Turns:
    def __init__(self, options: PedalOptions, system: str | None, asks: Mapping[str, Any], examples: Any) -> None:
        if options.example_prompt or options.example_separator != PedalOptions.of({}).example_separator:
            raise InvalidInputError('example_prompt and example_separator belong to layout="text".')
        self.method = Method(options.model_copy(update={"prompt": None, "stop": options.stop or []}))
        self.wording = Wording(system, options.prompt, asks)
        self.examples = rows_of(examples, self.wording.fields) if examples else []
        self.sets: list[list[Any]] = [[]] * (options.n_prompts if options.method == "usc" else 1)
        if distinct := {(row.key, row.solution): row for row in self.examples}:
            self.sets = [[distinct[key] for key in one_set] for one_set in self.method.arrange(list(distinct))]

    def question(self, asked: Prompt | None, variables: Mapping[str, Any], options: Mapping[str, Any]) -> Question:
        question = self.wording.question(asked, variables, options)
        if self.method.options.selection_prompt:
            self.method.prompts.check(question.variables)
        return question

    def prompt(self, question: Question, exemplars: Sequence[Any]) -> str | Messages:
        return self.wording.messages(question, exemplars)


class Text:
    def __init__(self, options: PedalOptions, system: str | None, asks: Mapping[str, Any], examples: Any) -> None:
        self.method, self.wording, self.examples = Method(options), Wording(system, None, asks), examples
        self.sets = examples.sets if isinstance(examples, Drawn) else self.method.exemplar_sets(examples)

    def question(self, asked: Prompt | None, variables: Mapping[str, Any], options: Mapping[str, Any]) -> Question:
        variables = {**variables, **({} if asked is None else {"question": asked})}
        self.method.prompts.check(variables)
        return Question(variables, variables["question"], {**self.wording.options, **options})

    def prompt(self, question: Question, exemplars: Sequence[Any]) -> str | Messages:
        text = self.method.prompts.candidate(exemplars, question.variables)
        return self.wording.messages(replace(question, text=text), []) if self.wording.system else text
