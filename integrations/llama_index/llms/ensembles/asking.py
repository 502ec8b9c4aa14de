"""Making PEDAL's calls on any LlamaIndex LLM."""

import asyncio
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, ChatResponse, CompletionResponse
from llama_index.core.callbacks import CallbackManager
from llama_index.core.callbacks.base_handler import BaseCallbackHandler
from llama_index.core.callbacks.token_counting import get_tokens_from_response
from llama_index.core.llms import LLM
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.tools import BaseTool, FunctionTool

from ensembles.adapters import foreign
from ensembles.adapters.fields import AdapterFields
from ensembles.adapters.foreign import Answering, set_up_for
from ensembles.adapters.ptoco import PTocoFields
from ensembles.errors import InvalidInputError
from ensembles.pedal.backends import in_threads
from ensembles.pedal.calls import Call, Completion, Results
from ensembles.reply import ToolCall, Usage, call_id
from llama_index.llms.ensembles.tools import SchemaMetadata, mended
from llama_index.llms.ensembles.translate import chat_message

THREADS = 64


@dataclass(frozen=True)
class Context(foreign.Context):
    tools: Mapping[str, BaseTool] = field(default_factory=dict)
    handlers: Sequence[BaseCallbackHandler] = ()
    """These hear of the question's summed usage, and so must not hear of its parts too."""


def adapt(model: Any) -> Any:
    if isinstance(model, PTocoFields) and not getattr(model, "system_prompt", None):
        return foreign.Own(model, Asker(model))
    return Asker(model) if isinstance(model, LLM) else model


def text_arguments(llm: Any, judge: Any) -> dict[str, Any]:
    """The arguments of a `Pedal` that asks one LLM with one text prompt."""
    for name, model in (("llm", llm), ("judge", judge or llm)):
        if not isinstance(model, LLM):
            raise InvalidInputError(f"{name} must be a LlamaIndex LLM; got {type(model).__name__}.")
    return {"models": [Asker(llm)], "judge": Asker(judge or llm), "layout": "text"}


class Asker(foreign.Foreign):
    def __init__(self, model: Any) -> None:
        name = model.ensemble.name if isinstance(model, PTocoFields) else getattr(model, "model", None)
        super().__init__(model, name if isinstance(name, str) else type(model).__name__)

    @property
    def window(self) -> int:
        return int(self.model.metadata.context_window)

    def _ask(self, calls: list[Call], context: Any) -> Results:
        """LlamaIndex has no batch call, so threads make the calls at once. PToco merges them again."""

        def ask_one(call: Call) -> Completion:
            request = _Request(self.model, call, context)
            return request.read(getattr(request.model, request.method)(*request.prompt, **request.options))

        return in_threads(ask_one, calls, THREADS)

    async def _aask(self, calls: list[Call], context: Any) -> Results:
        async def ask_one(call: Call) -> Completion | Exception:
            try:
                request = await asyncio.to_thread(_Request, self.model, call, context)  # metadata may take a download
                ask = getattr(request.model, f"a{request.method}")
                return request.read(await ask(*request.prompt, **request.options))
            except Exception as error:
                return error

        return await asyncio.gather(*map(ask_one, calls))


class _Request:
    """A call as a method of the model and its arguments."""

    prompt: list[Any]
    _answering: Answering | None

    def __init__(self, model: LLM, call: Call, context: Any) -> None:
        context = context if isinstance(context, Context) else Context()
        self.model, self.options = _unheard(set_up_for(model, call), context.handlers), dict(call.options)
        self._call, self._answering, prompt, tools = call, None, call.prompt, []
        if isinstance(self.model, PTocoFields):  # others have no common keyword for it; their run-on is cut afterwards
            self.options |= call.for_ptoco(self.options.get("stop") or self.model.stop)
        elif not isinstance(self.model, AdapterFields):
            self.model = foreign.with_fields(self.model, self.options)
            tools = self._take_tools()
            prompt = self._answering.request(prompt) if self._answering and not tools else prompt
        if isinstance(prompt, str) and not (tools or model.system_prompt or model.metadata.is_chat_model):
            self.method, self.prompt = "complete", [prompt]
            return
        turns = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        system = [ChatMessage(role="system", content=model.system_prompt)] if model.system_prompt else []
        messages = [*system, *context.restore(turns, chat_message)]
        self.method, self.prompt = "chat", [messages]
        if tools:
            self.method, self.prompt = "chat_with_tools", [[_tool(tool, context) for tool in tools]]
            self.options["chat_history"] = messages

    def _take_tools(self) -> list[dict[str, Any]]:
        """Moves tools and a schema out of the options, and puts in those of `chat_with_tools`."""
        options, model = self.options, self.model
        choice, schema = options.pop("tool_choice", "auto"), options.pop("json_schema", None)
        tools = [tool.get("function", tool) for tool in options.pop("tools", ()) if choice != "none"]
        tools = [tool for tool in tools if choice in ("auto", "any", "required", tool["name"])]
        parallel = options.pop("parallel_tool_calls", True)
        self._answering = None if schema is None else Answering(schema)
        if not (isinstance(model, FunctionCallingLLM) and model.metadata.is_function_calling_model):
            if tools:
                raise InvalidInputError(f"{type(model).__name__} cannot call tools. Use an LLM that can.")
            return []
        if tools := [*tools, *([self._answering.tool["function"]] if self._answering else [])]:
            options |= {"allow_parallel_tool_calls": parallel, "tool_required": choice != "auto" or schema is not None}
        return tools

    def read(self, response: ChatResponse | CompletionResponse) -> Completion:
        text = response.text if isinstance(response, CompletionResponse) else response.message.content
        calls = []
        if isinstance(response, ChatResponse) and isinstance(self.model, FunctionCallingLLM):
            selections = self.model.get_tool_calls_from_response(response, error_on_no_tool_call=False)
            calls = [ToolCall(call_id(one.tool_id), one.tool_name, one.tool_kwargs) for one in selections]
        usage = Usage(*get_tokens_from_response(response))
        finish_reason = response.additional_kwargs.get("finish_reason")
        completion = Completion(text or "", usage, finish_reason, calls, original=response)
        return foreign.finished(completion, self._call.options, self._answering)


def _unheard(model: LLM, handlers: Sequence[BaseCallbackHandler]) -> LLM:
    others = [handler for handler in model.callback_manager.handlers if handler not in handlers]
    if others == model.callback_manager.handlers:
        return model
    return model.model_copy(update={"callback_manager": CallbackManager(others)})


def _tool(function: Mapping[str, Any], context: Context) -> BaseTool:
    if tool := context.tools.get(function["name"]):
        return mended(tool)
    parameters = json.dumps(function.get("parameters", {"type": "object", "properties": {}}))
    metadata = SchemaMetadata(function.get("description", ""), function["name"], parameters=parameters)
    return FunctionTool(lambda **arguments: arguments, metadata)
