"""A function of the user's as a model."""

import contextlib
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ensembles.backends.calls import Call, Completion, Deferred, Messages
from ensembles.backends.hosted.errors import translated
from ensembles.backends.hosted.request import instructed
from ensembles.backends.hosted.schemas import AnswerSchema
from ensembles.backends.identity import identity_of, signature_of
from ensembles.backends.threads import Caller
from ensembles.chat.schemas import Schema
from ensembles.chat.tools import Toolbox, functions_of
from ensembles.errors import InvalidInputError, InvalidOutputError
from ensembles.options import CallOptions, refuse_unknown
from ensembles.reply import ToolCall, Usage, call_id
from ensembles.scoring.values import as_calls, as_text, as_value

_KNOWN = {*CallOptions.model_fields, "strict"}


class Function(Caller):
    """A function from messages to text, a JSON value or tool calls. It may be async.

    It gets `tools`, `json_schema` and an escalated question's `decision` if it has parameters of those names. It must
    have one for any keyword of a provider's.
    """

    is_metered, can_sample = True, False

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, getattr(function, "__name__", type(function).__name__))
        self._parameters: Collection[str] = ()
        with contextlib.suppress(ValueError):  # some built-ins have no signature
            self._parameters = list(inspect.signature(function).parameters)[1:]

    @property
    def identity(self) -> str:
        return identity_of(self.function)

    @property
    def signature(self) -> str:
        return signature_of(self.function)

    @property
    def fingerprint(self) -> str:
        """Two functions that look alike may still hold different objects."""
        return f"{self.name} {id(self.function)}"

    async def answer(self, call: Call) -> Completion:
        """One that takes no schema has it put in its messages, if it turns out not to know it."""
        completion, schema = await self._reply(call), call.options.get("json_schema")
        if schema is None or "json_schema" in self._parameters or completion.tool_calls or completion.deferred:
            return completion
        if not Schema.of(schema, "The schema").violation(as_value(completion.text)):
            return completion
        return await self._reply(replace(call, prompt=instructed(_messages(call), AnswerSchema(schema).instruction)))

    def failure(self, error: Exception) -> Exception:
        """A function usually wraps some provider's client."""
        return translated(error, Call(""), self.name)

    async def _reply(self, call: Call) -> Completion:
        tools, schema = call.options.get("tools") or [], call.options.get("json_schema")
        offered = {"tools": tools, "json_schema": schema, "decision": call.doubtful}
        keywords = {name: value for name, value in call.options.items() if name not in _KNOWN}
        refuse_unknown(keywords, {*_KNOWN, *self._parameters}, f"option for the function {self.name}:")
        taken = keywords | {name: offered[name] for name in offered if name in self._parameters}
        return self._completion(await self.result_of(_messages(call), **taken), call)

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
    schemas = Toolbox.of(CallOptions.of({"tools": list(functions_of(tools).values())})).schemas()
    made = [ToolCall(call_id(), call["name"], as_value(call["arguments"])) for call in calls]
    for call in made:
        problem = schemas[call.name].violation(call.arguments) if call.name in schemas else "there is no such tool."
        if problem:
            raise InvalidOutputError(f"The call to {call.name!r} cannot be made: {problem}")
    return made


def _messages(call: Call) -> Messages:
    return [{"role": "user", "content": call.prompt}] if isinstance(call.prompt, str) else call.prompt
