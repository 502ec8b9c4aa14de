"""A function of the user's as a model."""

import asyncio
import contextlib
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ensembles.backends.calls import Backend, Call, Completion, Deferred, Messages, Results
from ensembles.backends.dispatch import in_threads
from ensembles.backends.hosted.errors import translated
from ensembles.backends.identity import identity_of, signature_of
from ensembles.chat.tools import Toolbox
from ensembles.errors import InvalidInputError, InvalidOutputError
from ensembles.options import CallOptions
from ensembles.reply import ToolCall, Usage, call_id
from ensembles.scoring.values import as_calls, as_text, as_value

FUNCTION_THREADS = 8


class Function(Backend):
    """A function from messages to text, a JSON value or tool calls. It may be async.

    If it has a parameter named `tools` it gets the tools, and if it has `decision`, an escalated question's decision.
    """

    is_metered = True

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.name = getattr(function, "__name__", type(function).__name__)
        self._parameters: Collection[str] = ()
        with contextlib.suppress(ValueError):  # some built-ins have no signature
            self._parameters = list(inspect.signature(function).parameters)[1:]

    @property
    def identity(self) -> str:
        return identity_of(self.function)

    @property
    def signature(self) -> str:
        return signature_of(self.function)

    def ask(self, calls: list[Call], context: Any) -> Results:
        def ask_one(call: Call) -> Completion | Exception:
            try:
                reply = self._call(call)
                return self._completion(asyncio.run(reply) if inspect.iscoroutine(reply) else reply, call)
            except Exception as error:
                return self._failure(error)

        return in_threads(ask_one, calls, FUNCTION_THREADS)

    async def aask(self, calls: list[Call], context: Any) -> Results:
        if not inspect.iscoroutinefunction(self.function):
            return await super().aask(calls, context)
        places = asyncio.Semaphore(FUNCTION_THREADS)

        async def ask_one(call: Call) -> Completion | Exception:
            try:
                async with places:
                    return self._completion(await self._call(call), call)
            except Exception as error:
                return self._failure(error)

        return await asyncio.gather(*map(ask_one, calls))

    def _failure(self, error: Exception) -> Exception:
        """A function usually wraps some provider's client."""
        return translated(error, Call(""), self.name)

    def _call(self, call: Call) -> Any:
        offered = {"tools": call.options.get("tools") or [], "decision": call.doubtful}
        return self.function(_messages(call), **{name: offered[name] for name in offered if name in self._parameters})

    def _completion(self, reply: Any, call: Call) -> Completion:
        if isinstance(reply, Deferred):
            return replace(self._completion(reply.reply, call), deferred=True)
        if not isinstance(reply, str | dict | list):
            raise InvalidInputError(f"{self.name} must return text or a JSON value; got {type(reply).__name__}.")
        if isinstance(reply, str):
            return Completion(reply, Usage())
        if call.options.get("tools") and (calls := as_calls(reply)):
            return Completion("", Usage(), "tool_calls", checked_calls(calls, call.options["tools"]))
        return Completion(as_text(reply), Usage(), value=reply)


def checked_calls(calls: Sequence[Mapping[str, Any]], tools: Any) -> list[ToolCall]:
    schemas = Toolbox.of(CallOptions.of({"tools": tools})).schemas()
    made = [ToolCall(call_id(), call["name"], as_value(call["arguments"])) for call in calls]
    for call in made:
        problem = schemas[call.name].violation(call.arguments) if call.name in schemas else "there is no such tool."
        if problem:
            raise InvalidOutputError(f"The call to {call.name!r} cannot be made: {problem}")
    return made


def _messages(call: Call) -> Messages:
    return [{"role": "user", "content": call.prompt}] if isinstance(call.prompt, str) else call.prompt
