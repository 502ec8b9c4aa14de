"""The ways to ask a `Pedal`: one question or many, sync or async. Each runs the same steps."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from ensembles.backends import calls, retries
from ensembles.backends.calls import AsyncStream, Call, Results, Steps, Stream
from ensembles.backends.dispatch import adispatch
from ensembles.backends.streaming import Piece
from ensembles.chat.messages import Prompt, several
from ensembles.deciding.decision import Decision
from ensembles.deciding.options import PedalOptions
from ensembles.errors import InvalidInputError
from ensembles.options import CallOptions
from ensembles.rows.files import fields_of
from ensembles.text.passages import passages_variable

T = TypeVar("T")
Asked = Prompt | Mapping[str, Any]
"""A question, messages, or the prompt's variables."""
Tools = Sequence[Mapping[str, Any]]
_OPTIONS = {*CallOptions.model_fields, *PedalOptions.model_fields, "models", "examples", "escalate_to", "judge"}


class Asking(ABC):
    options: PedalOptions
    dispatch: Callable[..., Results]

    @abstractmethod
    def steps(
        self, question: Prompt | None, variables: Mapping[str, Any], options: Mapping[str, Any]
    ) -> Steps[Decision]: ...

    def ask(
        self,
        question: Prompt | None = None,
        tools: Tools | None = None,
        json_schema: Mapping[str, Any] | None = None,
        *,
        tool_choice: str | None = None,
        **variables: Any,
    ) -> Decision:
        """Answer one question.

        Args:
            question: Text, or messages in OpenAI's shape, which may end in a tool's result.
            tools: Tools in OpenAI's shape, in place of the Pedal's own.
            json_schema: The schema that the answer must fit, in place of the Pedal's own.
            tool_choice: "auto", "none", "any" or a tool's name.
            **variables: The variables of the prompt.
        """
        return self.run(self._one(question, tools, json_schema, tool_choice, **variables))

    async def aask(
        self,
        question: Prompt | None = None,
        tools: Tools | None = None,
        json_schema: Mapping[str, Any] | None = None,
        *,
        tool_choice: str | None = None,
        **variables: Any,
    ) -> Decision:
        """Like `ask`, without blocking the event loop."""
        return await self.arun(self._one(question, tools, json_schema, tool_choice, **variables))

    def ask_many(self, questions: Iterable[Asked], *, return_exceptions: bool = False, **shared: Any) -> list[Any]:
        """Answer several questions in shared batches, and return the decisions in order.

        Args:
            questions: Each is a question, or a dict with keywords of `ask`.
            return_exceptions: Whether a failure takes its question's place, instead of being raised.
            **shared: Keywords of `ask` for all the questions.
        """
        return self.run(self._many(questions, shared, return_exceptions))

    async def aask_many(
        self, questions: Iterable[Asked], *, return_exceptions: bool = False, **shared: Any
    ) -> list[Any]:
        """Like `ask_many`, without blocking the event loop."""
        return await self.arun(self._many(questions, shared, return_exceptions))

    def run(self, steps: Steps[T], context: Any = None) -> T:
        return retries.run(steps, partial(self.dispatch, context=context), self.options.max_attempts)

    async def arun(self, steps: Steps[T], context: Any = None) -> T:
        return await retries.arun(steps, partial(adispatch, context=context), self.options.max_attempts)

    def run_streaming(self, steps: Steps[T], context: Any = None) -> Generator[Piece | T, None, None]:
        """The outcome comes last. Before it come the answer's pieces, if it is one call that nothing could replace."""

        def show(call: Call) -> Stream:
            assert call.to
            return call.to.stream(call, context)

        return retries.stream(steps, partial(self.dispatch, context=context), show, self.options.max_attempts)

    def arun_streaming(self, steps: Steps[T], context: Any = None) -> AsyncGenerator[Piece | T, None]:
        def show(call: Call) -> AsyncStream:
            assert call.to
            return call.to.astream(call, context)

        return retries.astream(steps, partial(adispatch, context=context), show, self.options.max_attempts)

    def _one(
        self,
        question: Prompt | None = None,
        tools: Tools | None = None,
        json_schema: Mapping[str, Any] | None = None,
        tool_choice: str | None = None,
        **variables: Any,
    ) -> Steps[Decision]:
        options = {"tools": tools, "json_schema": json_schema, "tool_choice": tool_choice}
        PedalOptions.of(options)  # among the steps, so that a bad option fails only its own question
        self._refuse_options(variables)
        return (yield from self.steps(question, variables, options))

    def _refuse_options(self, variables: Mapping[str, Any]) -> None:
        """An option that was taken for a variable would be written into the prompt."""
        for name in sorted(variables.keys() & _OPTIONS):
            templates = self.options.prompt, self.options.selection_prompt
            is_passages = name == passages_variable(variables, self.options.passages)
            if not (is_passages or any(name in fields_of(template) for template in templates)):
                raise InvalidInputError(
                    f"{name} is an option, and ask takes only the prompt's variables. Pass it to Pedal(...) or to "
                    f"replace. If it is meant as a variable, put {{{name}}} in prompt."
                )

    def _many(self, questions: Iterable[Asked], shared: dict[str, Any], return_exceptions: bool) -> Steps[list[Any]]:
        each = (one if isinstance(one, Mapping) else {"question": one} for one in several(questions, "question", "ask"))
        return calls.together([self._one(**{**shared, **one}) for one in each], return_exceptions=return_exceptions)
