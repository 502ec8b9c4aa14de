"""Making PEDAL's calls on any LlamaIndex LLM."""

import asyncio
import contextlib
import json
from collections.abc import AsyncGenerator, Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, ChatResponse
from llama_index.core.callbacks import CallbackManager
from llama_index.core.callbacks.base_handler import BaseCallbackHandler
from llama_index.core.llms import LLM
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.tools import BaseTool, FunctionTool

from ensembles.adapters.fields import AdapterFields
from ensembles.adapters.keywords import is_recursive
from ensembles.adapters.ptoco import PTocoFields
from ensembles.backends.calls import Completion
from ensembles.backends.given import Reading, as_given, is_built_in
from ensembles.backends.hosted import backend, replies, tools
from ensembles.backends.hosted.ollama import check_read_whole
from ensembles.backends.hosted.request import Feature, Request, attempts_of, instructed, is_a, with_settings
from ensembles.backends.hosted.schemas import Form
from ensembles.backends.streaming import Piece
from ensembles.errors import InvalidInputError
from ensembles.reply import ToolCall, call_id
from llama_index.llms.ensembles.providers import provider_of
from llama_index.llms.ensembles.responses import Listener, Response, details_of, text_of, usage_of, without_logprobs
from llama_index.llms.ensembles.tools import SchemaMetadata, mended
from llama_index.llms.ensembles.translate import chat_message


@dataclass(frozen=True)
class Context(backend.Context):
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
        self.attempts = attempts_of(model)

    @property
    def window(self) -> int:
        return int(self.model.metadata.context_window)

    def _ask_one(self, request: Request, context: Any) -> Completion:
        run = _Run(self, request, context)
        return run.read(getattr(run.model, run.method)(run.input, **run.keywords))

    async def _aask_one(self, request: Request, context: Any) -> Completion:
        run = await asyncio.to_thread(_Run, self, request, context)  # metadata may take a download
        return run.read(await getattr(run.model, f"a{run.method}")(run.input, **run.keywords))

    def _stream_one(self, request: Request, context: Any) -> Generator[Piece | Completion, None, None]:
        run = _Run(self, request, context)
        if run.can_stream:
            with contextlib.suppress(NotImplementedError):
                for response in getattr(run.model, f"stream_{run.method}")(run.input, **run.keywords):
                    yield run.piece(response)
        yield run.read_stream() if run.listener.last else self._ask_one(request, context)

    async def _astream_one(self, request: Request, context: Any) -> AsyncGenerator[Piece | Completion, None]:
        run = await asyncio.to_thread(_Run, self, request, context)
        if run.can_stream:
            with contextlib.suppress(NotImplementedError):
                stream = await getattr(run.model, f"astream_{run.method}")(run.input, **run.keywords)
                async with contextlib.aclosing(stream) as responses:
                    async for response in responses:
                        yield run.piece(response)
        yield run.read_stream() if run.listener.last else await self._aask_one(request, context)


class _Run:
    """A request as a method of the model and its arguments."""

    def __init__(self, asker: Asker, request: Request, context: Any) -> None:
        context = context if isinstance(context, Context) else Context()
        self._asker, self._request, self._provider = asker, request, provider_of(asker.model)
        self._offer, self.listener = tools.Offer([]), Listener()
        self._form: Form = "asked"
        self.model = _unheard(with_settings(asker.model, request), context.handlers)
        self.keywords = request.options
        if Feature.LOGPROBS in request.features:
            self.keywords.pop("logprobs", None)
        if isinstance(self.model, PTocoFields):  # others have no common keyword for it; their run-on is cut afterwards
            self.keywords |= request.call.for_ptoco(self.keywords.get("stop") or self.model.stop)
        elif not isinstance(self.model, AdapterFields):
            self._translate_options()
        self.method, self.input = self._method(context)
        self._check_ollama()

    @property
    def can_stream(self) -> bool:
        return isinstance(self.model, PTocoFields) or tools.can_stream(self._request, self._form)

    def _translate_options(self) -> None:
        model, provider, request = self.model, self._provider, self._request
        options = {name: value for name, value in self.keywords.items() if name not in tools.OPTIONS}
        schema, given = tools.native_schema(request), self.keywords.get("json_schema")
        own = given.given.get("response_format") if isinstance(given, Reading) else None
        is_plain = schema and schema.is_closed and not (schema.is_wrapped or is_recursive(schema.parameters))
        own = own if (is_plain if isinstance(own, type) else is_a(model, "OpenAI")) else None
        native = provider.schema_options(model, schema, own) if schema else None
        if native is not None:
            self._form = "own" if own else "native"
        else:
            can_call = isinstance(model, FunctionCallingLLM) and self._asker.model.metadata.is_function_calling_model
            self._offer = tools.Offer.of(request, model, can_call=can_call, takes_choice=provider.takes_choice)
        self.model, self.keywords = provider.configure(model, request, (native or {}) | options)
        if self._offer.tools:
            strict = request.call.options.get("strict")
            self.model, self.keywords = provider.offer(self.model, self._offer, strict, self.keywords)

    def _method(self, context: Context) -> tuple[str, Any]:
        """Its name, and its first argument."""
        model, offer = self._asker.model, self._offer
        prompt = instructed(self._request.prompt, offer.instruction)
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
            "tool_required": offer.choice not in (None, "auto", "none"),
        }
        return "chat_with_tools", [_tool(tool) for tool in offer.tools if not is_built_in(tool)]

    def piece(self, response: Response) -> Piece:
        piece = self.listener.piece(response)
        return piece if self._shows_logprobs() else replace(piece, original=without_logprobs(piece.original))

    def read_stream(self) -> Completion:
        assert self.listener.last
        return self.read(self.listener.last, self.listener.details)

    def read(self, response: Response, details: Mapping[str, Any] | None = None) -> Completion:
        details = details or details_of(response)
        refusal = details.get("refusal")
        text, thinking = text_of(response)
        completion = Completion(
            text or refusal or "",
            usage_of(response, details),
            "content_filter" if refusal else replies.finish_reason(details),
            self._tool_calls(response),
            original=response if self._shows_logprobs() else without_logprobs(response),
            logprobs=replies.token_logprobs(details, text, thinking),
            model=details.get("model") or details.get("model_version"),
            provider=self._provider.name,
        )
        if isinstance(self.model, AdapterFields):
            return completion
        self._check_ollama(completion.usage.input_tokens)
        return replies.finished(completion, self._request, self._asker.name, self._form)

    def _check_ollama(self, read: int = 0) -> None:
        if is_a(self.model, "Ollama"):
            window = vars(self.model)["additional_kwargs"].get("num_ctx") or self._asker.window
            check_read_whole(self._asker.name, self._request.call.prompt, window, read)

    def _tool_calls(self, response: Response) -> list[ToolCall]:
        if not (isinstance(response, ChatResponse) and isinstance(self.model, FunctionCallingLLM)):
            return []
        selections = self.model.get_tool_calls_from_response(response, error_on_no_tool_call=False)
        return [ToolCall(call_id(one.tool_id), one.tool_name, one.tool_kwargs) for one in selections]

    def _shows_logprobs(self) -> bool:
        """Not if only the vote asked for them."""
        own = getattr(self._asker.model, "logprobs", None)
        return Feature.LOGPROBS not in self._request.features or bool(self._request.call.options.get("logprobs", own))


def _unheard(model: LLM, handlers: Sequence[BaseCallbackHandler]) -> LLM:
    others = [handler for handler in model.callback_manager.handlers if handler not in handlers]
    if others == model.callback_manager.handlers:
        return model
    return model.model_copy(update={"callback_manager": CallbackManager(others)})


def _tool(tool: Mapping[str, Any]) -> BaseTool:
    if isinstance(given := as_given(tool), BaseTool):
        return mended(given)
    function = tool.get("function", tool)
    parameters = json.dumps(function.get("parameters", {"type": "object", "properties": {}}))
    metadata = SchemaMetadata(function.get("description", ""), function["name"], parameters=parameters)
    return FunctionTool(lambda **arguments: arguments, metadata)
