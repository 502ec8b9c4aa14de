"""The prompts. Each template is filled exactly once, so braces in exemplars, questions and answers stay text."""

import string
from collections.abc import Mapping, Sequence
from typing import Any

from ensembles.errors import InvalidInputError
from ensembles.rows.files import fields_in

EXAMPLE_PROMPT = "Question: {question}\nAnswer: {answer}"
INTRODUCTION = "Answer the last question in the same way as the earlier ones."
# Spelling out the labels is what gets one back from a small judge. Asked for a number, it answers the question.
SELECTION_PROMPT = (
    "Compare the responses to this question and pick the one whose final answer is the most common.\n\n"
    "Question: {question}\n\n{candidates}\n\nWhich one do you pick: {labels}?"
)
_FILLED_FOR_THE_JUDGE = {"candidates", "count", "labels"}


class Prompts:
    def __init__(
        self,
        prompt: str | None,
        example_prompt: str | None,
        separator: str,
        selection_prompt: str | None,
        stop: Sequence[str] | None,
    ) -> None:
        self._prompt = prompt
        self._separator = separator
        self._example = example_prompt or EXAMPLE_PROMPT
        self._selection = selection_prompt or SELECTION_PROMPT
        self._example_fields = fields_in("example_prompt", self._example)
        self._needed = set(fields_in("selection_prompt", self._selection, "candidates")) - _FILLED_FOR_THE_JUDGE
        if prompt is not None:
            self._needed |= set(fields_in("prompt", prompt, "examples", "question")) - {"examples"}
        elif len(self._example_fields) < 2:
            raise InvalidInputError("An example_prompt without both a question and an answer needs a prompt to match.")
        # A completion model goes on to invent the next exemplar, which would begin as all the others do.
        opening = next(iter(string.Formatter().parse(self._example)))[0].strip()
        self.stop = tuple(stop) if stop is not None else (f"\n{opening}" if opening else "\n\n",)

    def check(self, variables: Mapping[str, Any]) -> None:
        question = variables.get("question")
        if not isinstance(question, str) or not question.strip():
            raise InvalidInputError('The question is empty. Pass a string, or a dict with text under "question".')
        if missing := self._needed - variables.keys():
            raise InvalidInputError(f"The prompts use {sorted(missing)}, which the input lacks.")

    def exemplar(self, example: Mapping[str, Any], number: int) -> str:
        if not isinstance(example, Mapping):
            raise InvalidInputError(f"Example {number} must be a dict with the keys {sorted(self._example_fields)}.")
        if missing := sorted(field for field in self._example_fields if example.get(field) is None):
            raise InvalidInputError(f"Example {number} lacks the key {missing[0]!r}. It has {list(example)}.")
        return self._example.format_map(example)

    def candidate(self, exemplars: Sequence[str], variables: Mapping[str, Any]) -> str:
        examples = self._separator.join(exemplars)
        if self._prompt is not None:
            return self._prompt.format_map({**variables, "examples": examples})
        # Further variables come after the exemplars, which then stay a prefix that can be cached.
        extras = [f"{name.capitalize()}:\n{value}" for name, value in variables.items() if name != "question"]
        return "\n\n".join([INTRODUCTION, examples, *extras, self._unanswered(variables["question"])])

    def _unanswered(self, question: str) -> str:
        """The question written like an exemplar, up to where the field after it would be filled in."""
        parts = list(string.Formatter().parse(self._example))
        names = [name for _, name, _, _ in parts]
        asked = names.index("question") if "question" in names else next(i for i, name in enumerate(names) if name)
        answered = next((i for i in range(asked + 1, len(names)) if names[i]), len(names))
        before, after = (
            "".join(part[0] for part in some) for some in (parts[: asked + 1], parts[asked + 1 : answered + 1])
        )
        return f"{before}{question}{after.rstrip(' ')}"

    def overhead(self, exemplars: Sequence[str], variables: Mapping[str, Any] | None = None) -> str:
        """A candidate's prompt with what is not yet known left blank, for measuring."""
        return self.candidate(exemplars, dict.fromkeys({"question", *self._needed}, "") | dict(variables or {}))

    def selection(self, candidates: Sequence[str], variables: Mapping[str, Any]) -> str:
        labels = [f"Response {number}" for number in range(1, len(candidates) + 1)]
        own = {
            "candidates": "\n\n".join(f"{label}: {text}" for label, text in zip(labels, candidates, strict=True)),
            "labels": " or ".join([", ".join(labels[:-1]), *labels[-1:]]),
            "count": len(candidates),
        }
        return self._selection.format_map({**variables, **own})
