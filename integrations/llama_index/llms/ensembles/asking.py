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
from pydantic import BaseModel

from ensembles.adapters.fields import AdapterFields
from ensembles.adapters.ptoco import PTocoFields
from ensembles.backends.calls import Completion
from ensembles.backends.hosted import backend, replies, tools
from ensembles.backends.hosted.request import Feature, Request, instructed, with_settings
from ensembles.errors import InvalidInputError
from ensembles.reply import ToolCall, Usage, call_id
from llama_index.llms.ensembles.providers import provider_of
from llama_index.llms.ensembles.tools import SchemaMetadata, mended
from llama_index.llms.ensembles.translate import chat_message

Response = ChatResponse | CompletionResponse


@dataclass(frozen=True)
class Context(backend.Context):
    tools: Mapping[str, BaseTool] = field(default_factory=dict)
    handlers: Sequence[BaseCallbackHandler] = ()
    """These hear of the question's summed usage, and so must not hear of its parts too."""


def adapt(model: Any) -> Any:
    if isinstance(model, PTocoFields) and not getattr(model, "system_prompt", None):
        return backend.TracedLocal(model, Asker(model))
    return Asker(model) if isinstance(model, LLM) else model


def text_arguments(llm: Any, judge: Any) -> dict[str, Any]:
    """The arguments of a `Pedal` that asks one LLM with one text prompt."""
    for name, model in (("llm", llm), ("judge", judge or llm)):
        if not isinstance(model, LLM):
            raise InvalidInputError(f"{name} must be a LlamaIndex LLM; got {type(model).__name__}.")
    return {"models": [Asker(llm)], "judge": Asker(judge or llm), "layout": "text"}


class Asker(backend.FrameworkBackend):
    """Any LlamaIndex LLM as a backend."""

    def __init__(self, model: Any) -> None:
        name = model.ensemble.name if isinstance(model, PTocoFields) else getattr(model, "model", None)
        super().__init__(model, model, name if isinstance(name, str) else type(model).__name__)

    @property
    def window(self) -> int:
        return int(self.model.metadata.context_window)

    def _ask_one(self, request: Request, context: Any) -> Completion:
        run = _Run(self, request, context)
        return run.read(getattr(run.model, run.method)(run.input, **run.keywords))

    async def _aask_one(self, request: Request, context: Any) -> Completion:
        run = await asyncio.to_thread(_Run, self, request, context)  # metadata may take a download
        return run.read(await getattr(run.model, f"a{run.method}")(run.input, **run.keywords))


class _Run:
    """A request as a method of the model and its arguments."""

    def __init__(self, asker: Asker, request: Request, context: Any) -> None:
        context = context if isinstance(context, Context) else Context()
        self._asker, self._request, self._provider = asker, request, provider_of(asker.model)
        self._offer, self._is_native = tools.Offer([]), False
        self.model = _unheard(with_settings(asker.model, request), context.handlers)
        self.keywords = request.options
        if Feature.LOGPROBS in request.features:
            self.keywords.pop("logprobs", None)
        if isinstance(self.model, PTocoFields):  # others have no common keyword for it; their run-on is cut afterwards
            self.keywords |= request.call.for_ptoco(self.keywords.get("stop") or self.model.stop)
        elif not isinstance(self.model, AdapterFields):
            self._translate_options()
        self.method, self.input = self._method(context)

    def _translate_options(self) -> None:
        model, provider = self.model, self._provider
        options = {name: value for name, value in self.keywords.items() if name not in tools.OPTIONS}
        schema = tools.native_schema(self._request)
        native = provider.schema_options(model, schema) if schema else None
        self._is_native = native is not None
        if native is None:
            can_call = isinstance(model, FunctionCallingLLM) and self._asker.model.metadata.is_function_calling_model
            self._offer = tools.Offer.of(self._request, model, can_call=can_call)
        if self._offer.tools:
            options |= provider.tool_options([tool.get("function", tool) for tool in self._offer.tools])
        self.model, self.keywords = provider.configure(model, self._request, options | (native or {}))

    def _method(self, context: Context) -> tuple[str, Any]:
        """Its name, and its first argument."""
        model, offer = self._asker.model, self._offer
        prompt = instructed(self._request.call.prompt, offer.instruction)
        if isinstance(prompt, str) and not (offer.tools or model.system_prompt or model.metadata.is_chat_model):
            return "complete", prompt
        turns = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        messages = context.restore(turns, chat_message)
        if not isinstance(model, AdapterFields):
            messages = list(map(self._provider.readable, messages))
        if model.system_prompt:
            messages.insert(0, ChatMessage(role="system", content=model.system_prompt))
        if not offer.tools:
            return "chat", messages
        self.keywords |= {
            "chat_history": messages,
            "allow_parallel_tool_calls": self._request.call.options.get("parallel_tool_calls", True),
            "tool_required": offer.choice != "auto",
        }
        return "chat_with_tools", [_tool(tool.get("function", tool), context) for tool in offer.tools]

    def read(self, response: Response) -> Completion:
        text = response.text if isinstance(response, CompletionResponse) else response.message.content
        details, usage = _details(response), Usage(*(count or 0 for count in get_tokens_from_response(response)))
        completion = Completion(
            text or "",
            usage,
            replies.finish_reason(details),
            self._tool_calls(response),
            original=response if self._shows_logprobs() else _without_logprobs(response),
            logprobs=replies.token_logprobs(details),
        )
        if isinstance(self.model, AdapterFields):
            return completion
        return replies.finished(completion, self._request, self._asker.name, is_native=self._is_native)

    def _tool_calls(self, response: Response) -> list[ToolCall]:
        if not (isinstance(response, ChatResponse) and isinstance(self.model, FunctionCallingLLM)):
            return []
        selections = self.model.get_tool_calls_from_response(response, error_on_no_tool_call=False)
        return [ToolCall(call_id(one.tool_id), one.tool_name, one.tool_kwargs) for one in selections]

    def _shows_logprobs(self) -> bool:
        """Not if only the vote asked for them."""
        own = getattr(self._asker.model, "logprobs", None)
        return Feature.LOGPROBS not in self._request.features or bool(self._request.call.options.get("logprobs", own))


def _details(response: Response) -> dict[str, Any]:
    """Most wrappers leave the finish reason and the log-probabilities in the provider's own reply."""
    raw = response.raw.model_dump(warnings=False) if isinstance(response.raw, BaseModel) else response.raw
    if not isinstance(raw, Mapping):
        return response.additional_kwargs
    choice = (raw.get("choices") or [{}])[0]
    return {**raw, **dict(choice), **response.additional_kwargs}


def _without_logprobs(response: Response) -> Response:
    def others(details: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in details.items() if key not in replies.LOGPROBS_KEYS}

    raw = others(response.raw) if isinstance(response.raw, Mapping) else response.raw
    update = {"logprobs": None, "raw": raw, "additional_kwargs": others(response.additional_kwargs)}
    return response.model_copy(update=update)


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
