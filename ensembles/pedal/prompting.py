"""Chat prompts: the system prompt, then exemplars as turns, then the conversation."""

import itertools
import json
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ensembles.chat.messages import Prompt, read_messages
from ensembles.errors import InvalidInputError
from ensembles.pedal import answers
from ensembles.pedal.calls import Messages
from ensembles.rows.files import Row, fields_in
from ensembles.scoring.values import as_calls, as_text, as_value

LONGEST_DETAIL = 100  # characters; a longer variable is context


@dataclass(frozen=True)
class Question:
    variables: Mapping[str, Any]
    text: str
    """The user's turn, with the template filled in."""
    options: Mapping[str, Any]
    system: Messages = field(default_factory=list)
    before: Messages = field(default_factory=list)
    after: Messages = field(default_factory=list)
    """An agent's calls and their results."""

    @property
    def schema(self) -> answers.Schema:
        return self.options.get("json_schema")

    @property
    def turns(self) -> Messages:
        return [*self.before, {"role": "user", "content": self.text}, *self.after]

    @property
    def query(self) -> str:
        """What sets it apart from other questions: no template and no long context, and the question first."""
        values = {name: as_text(value) for name, value in self.variables.items() if value is not self.text}
        if "question" not in values:
            return "\n".join(sorted(values.values(), key=len)) or self.text
        question = values.pop("question")
        return "\n".join([question, *(values[name] for name in sorted(values) if len(values[name]) < LONGEST_DETAIL)])


class Wording:
    def __init__(self, system: str | None, prompt: str | None, options: Mapping[str, Any]) -> None:
        self.system, self.prompt, self.options = system, prompt, options
        self.fields = fields_in("prompt", prompt or "")
        if prompt is not None and (not self.fields or "examples" in self.fields):
            raise InvalidInputError(
                'prompt is the user\'s turn, such as "{context}\\n\\n{question}". It needs a variable, and takes no '
                "{examples}, since those are turns of their own."
            )

    def question(self, asked: Prompt | None, variables: Mapping[str, Any], options: Mapping[str, Any]) -> Question:
        options = {**self.options, **options}
        if asked is None or isinstance(asked, str):
            variables = {**variables, "question": asked} if asked is not None else variables
            text = self._fill(variables)
            read_messages(variables.get("question", text))
            return Question({"question": text, **variables}, text, options)
        read = read_messages(asked)
        if (last := max((i for i, message in enumerate(read) if message.role == "user"), default=None)) is None:
            raise InvalidInputError("The messages hold no question. Add one from the user.")
        first = next(i for i, message in enumerate(read) if message.role != "system")
        messages, content = [dict(message) for message in asked], read[last].content
        variables = (not variables and self._unfill(content)) or {**variables, "question": content}
        text = self._fill(variables)
        parts = messages[:first], messages[first:last], messages[last + 1 :]
        return Question({"question": text, **variables}, text, options, *parts)

    def of_row(self, row: Row) -> Question:
        variables = {name: text for name, text in row.variables.items() if name in (self.fields or ["question"])}
        question = self.question(None, variables, {"tools": row.tools} if row.tools else {})
        if not (row.before or row.after):
            return question
        system = list(itertools.takewhile(lambda turn: turn["role"] == "system", row.before))
        return replace(question, system=system, before=row.before[len(system) :], after=row.after)

    def system_text(self, question: Question) -> str:
        texts = [self.system, *(read_messages([one], may_be_empty=True)[0].content for one in question.system)]
        return "\n\n".join(dict.fromkeys(filter(None, texts)))

    def messages(self, question: Question, exemplars: Sequence[Row]) -> Messages:
        opening = self.system_text(question)
        shown = [turn for number, row in enumerate(exemplars) for turn in self._turns(row, number, question.schema)]
        return [*([{"role": "system", "content": opening}] if opening else []), *shown, *question.turns]

    def _turns(self, row: Row, number: int, schema: answers.Schema) -> Messages:
        asked = self.of_row(row).turns
        if not (calls := as_calls(row.answer)):
            reply = row.solution if schema is None else answers.written(row.answer, schema).text
            return [*asked, {"role": "assistant", "content": reply}]
        # Hosted models refuse a call that has no result, and some want ids of nine letters and digits.
        made = [
            {
                "id": f"ex{number:04}{index:03}",
                "type": "function",
                "function": {"name": call["name"], "arguments": json.dumps(as_value(call["arguments"]))},
            }
            for index, call in enumerate(calls)
        ]
        results = [{"role": "tool", "tool_call_id": call["id"], "content": "Done."} for call in made]
        return [*asked, {"role": "assistant", "content": "", "tool_calls": made}, *results]

    def _fill(self, variables: Mapping[str, Any]) -> str:
        needed = self.fields or ["question"]
        if missing := [name for name in needed if variables.get(name) is None]:
            raise InvalidInputError(f"The prompt uses {missing}, which the input lacks.")
        if self.prompt is None:
            extras = [f"{name.capitalize()}:\n{as_text(v)}" for name, v in variables.items() if name != "question"]
            return "\n\n".join([*extras, as_text(variables["question"])])
        if unused := sorted(variables.keys() - needed):
            raise InvalidInputError(f"The prompt has no place for {unused}. It uses {needed}.")
        return self.prompt.format_map(variables)

    def _unfill(self, text: str) -> dict[str, str] | None:
        """The variables of a turn that is already worded as the template has it, as a chain's own prompt leaves it."""
        if self.prompt is None:
            return None
        parts = list(string.Formatter().parse(self.prompt))
        rest, variables = text.removeprefix(parts[0][0]), {}
        for place, (literal, name, _, _) in reversed(list(enumerate(parts))):
            if name is None:
                rest = rest.removesuffix(literal)
            else:
                rest, _, variables[name] = rest.rpartition(literal) if place and literal else ("", "", rest)
        return variables if self.prompt.format_map(variables) == text else None
