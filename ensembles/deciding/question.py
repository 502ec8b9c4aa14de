"""Chat prompts: the system prompt, then exemplars as turns, then the conversation."""

import itertools
import json
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ensembles.backends.calls import Messages
from ensembles.chat.messages import Prompt, read_messages
from ensembles.deciding import answers
from ensembles.deciding.given import Given, attachments, text_only
from ensembles.deciding.passages.quotes import places_of
from ensembles.errors import InvalidInputError
from ensembles.rows.files import Row, fields_in
from ensembles.scoring.values import as_calls, as_text, as_value
from ensembles.text.passages import Passages, passages_variable, read_passages

LONGEST_DETAIL = 100  # characters; a longer variable is context


@dataclass(frozen=True)
class Purpose:
    """What a framework knows of a question besides its words."""

    searches: frozenset[str] = frozenset()
    """The names of the tools that only retrieve passages."""
    is_inner: bool = False
    """Whether the framework asks for its own use, as when it has a follow-up rewritten."""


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
    passages: Passages | None = None
    passages_in: str | None = None
    """The variable that shows the passages. None if they are the results of tools."""
    found_at: tuple[int, ...] = ()
    """The places of those results among `turns`. They came with their Documents under "passages"."""
    purpose: Purpose = Purpose()
    given: Given = field(default_factory=Given)
    """The fields above hold only text. A prompt gets the rest from here."""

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
        values.pop(self.passages_in or "", None)
        if "question" not in values:
            return "\n".join(sorted(values.values(), key=len)) or self.text
        question = values.pop("question")
        return "\n".join([question, *(values[name] for name in sorted(values) if len(values[name]) < LONGEST_DETAIL)])

    @property
    def sought(self) -> str:
        """What the passages should answer: the question itself, or where there is none, the turn without them."""
        question = self.variables["question"]
        return self.text.replace(str(self.passages), "") if question is self.text else as_text(question)


class Wording:
    def __init__(
        self,
        system: str | None,
        prompt: str | None,
        options: Mapping[str, Any],
        passages: str | bool | None = False,
        system_part: str | None = None,
    ) -> None:
        self.system, self.prompt, self.options, self.passages = system, prompt, options, passages
        self.system_part = system_part
        self.fields = fields_in("prompt", prompt or "")
        if prompt is not None and (not self.fields or "examples" in self.fields):
            raise InvalidInputError(
                'prompt is the user\'s turn, such as "{context}\\n\\n{question}". It needs a variable, and takes no '
                "{examples}, since those are turns of their own."
            )

    def question(self, asked: Prompt | None, variables: Mapping[str, Any], options: Mapping[str, Any]) -> Question:
        name = passages_variable(variables, self.passages)
        texts = {key: str(value) if isinstance(value, Passages) else value for key, value in variables.items()}
        passages = None if name is None else read_passages(variables[name], name)
        marked = self._question(asked, texts if name is None else {**texts, name: str(passages)}, options)
        question = _with_turns(marked, list(map(_without_passages, marked.turns)))
        if name is not None or self.passages is False:
            return replace(question, passages=passages, passages_in=name)
        found_at = [place for place, turn in enumerate(marked.turns) if "passages" in turn]
        latest = [place for place in found_at if place > len(marked.before)]
        if not found_at or (marked.after and not latest):  # the reply is then about another tool's result
            return question
        turns = marked.turns
        found = [passage for place in dict.fromkeys(latest + found_at[::-1]) for passage in turns[place]["passages"]]
        return replace(question, passages=read_passages(found, "A tool's result"), found_at=tuple(found_at))

    def with_passages(self, question: Question, passages: Passages) -> Question:
        """The same question about other passages. An agent's last search shows them, and its earlier ones nothing."""
        if passages == question.passages:
            return question
        if question.passages_in is None:
            shown = dict.fromkeys(question.found_at, "See below.") | {question.found_at[-1]: str(passages)}
            turns = [{**turn, "content": shown[at]} if at in shown else turn for at, turn in enumerate(question.turns)]
            return replace(_with_turns(question, turns), passages=passages)
        variables = {**question.variables, question.passages_in: str(passages)}
        if self.fields and "question" not in self.fields:
            del variables["question"]
        text = self._fill(variables)
        return replace(question, variables={"question": text, **variables}, text=text, passages=passages)

    def _question(self, asked: Prompt | None, variables: Mapping[str, Any], options: Mapping[str, Any]) -> Question:
        options = {**self.options, **options}
        if asked is None or isinstance(asked, str):
            variables = {**variables, "question": asked} if asked is not None else variables
            text = self._fill(variables)
            read_messages(variables.get("question", text))
            return Question({"question": text, **variables}, text, options)
        texts = list(map(text_only, asked)) if isinstance(asked, list | tuple) else asked
        read = read_messages(texts, may_be_empty=isinstance(texts, list) and texts != list(asked))
        first = next((i for i, message in enumerate(read) if message.role != "system"), len(read))
        messages = [dict(message) for message in texts]
        if first == len(read) and not (variables or self.prompt):  # the system prompt is all that there is to answer
            text = "\n\n".join(message.content for message in read)
            return Question({"question": text}, text, options, messages, given=Given(asked))
        if (last := max((i for i, message in enumerate(read) if message.role == "user"), default=None)) is None:
            raise InvalidInputError("The messages hold no question. Add one from the user.")
        content = read[last].content
        variables = (not variables and self._unfill(content)) or {**variables, "question": content}
        text = self._fill(variables)
        parts = messages[:first], messages[first:last], messages[last + 1 :]
        others = [_without_passages(dict(one)) for one in (*asked[first:last], *asked[last + 1 :]) if attachments(one)]
        given = Given(asked[:first], asked[last], others)
        return Question({"question": text, **variables}, text, options, *parts, given=given)

    def of_row(self, row: Row) -> Question:
        question = self.question(None, row.inputs(self.fields), {"tools": row.tools} if row.tools else {})
        if not (row.before or row.after):
            return question
        system = list(itertools.takewhile(lambda turn: turn["role"] == "system", row.before))
        return replace(question, system=system, before=row.before[len(system) :], after=row.after)

    def system_text(self, question: Question) -> str:
        texts = [self.system, *(read_messages([one], may_be_empty=True)[0].content for one in question.system)]
        return "\n\n".join(dict.fromkeys(filter(None, texts)))

    def messages(self, question: Question, exemplars: Sequence[Row]) -> Messages:
        """Each exemplar has variables of its own, so beside those the `system_part` stays in the user's turn."""
        opening = self.system_text(question)
        if self.system_part and not exemplars:
            part = self.system_part.format_map(question.variables)
            opening = "\n\n".join(filter(None, [opening, part]))
            question = replace(question, text=question.text.removeprefix(f"{part}\n\n"))
        shown = [turn for number, row in enumerate(exemplars) for turn in self._turns(row, number, question.schema)]
        if shown and question.given.is_only_system:
            raise InvalidInputError("Exemplars need a question to follow them. Add one from the user.")
        system = question.given.opening(opening)
        return [*system, *shown, *question.given.restored(question.turns, len(question.before))]

    def _turns(self, row: Row, number: int, schema: answers.Schema) -> Messages:
        question = self.of_row(row)
        if question.passages:  # those that hold the answer are enough to show its style
            places = places_of(answers.written(row.answer, schema), question.sought, question.passages)
            question = self.with_passages(question, question.passages.at(places[:2] or [0]))
        asked = question.turns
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


def _with_turns(question: Question, turns: Messages) -> Question:
    return replace(question, before=turns[: len(question.before)], after=turns[len(question.before) + 1 :])


def _without_passages(turn: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in turn.items() if key != "passages"} if "passages" in turn else turn
