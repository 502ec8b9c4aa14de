"""A Pedal as a LlamaIndex LLM."""

from collections.abc import Mapping, Sequence
from contextlib import aclosing, closing
from typing import Any, ClassVar

from llama_index.core.base.llms.types import ChatMessage, ChatResponse, LLMMetadata, ToolCallBlock
from llama_index.core.llms import LLM
from llama_index.core.tools import BaseTool, RetrieverTool
from llama_index.core.types import PydanticProgramMode
from llama_index.core.utils import get_tokenizer
from pydantic import BaseModel, Field

from ensembles.adapters.documents import with_found
from ensembles.adapters.pedal import PedalFields, content, details, is_as_written, overheads
from ensembles.backends.calls import Steps
from ensembles.backends.hosted.backend import FrameworkBackend
from ensembles.backends.local import Local
from ensembles.backends.streaming import Piece
from ensembles.deciding.decision import Decision
from ensembles.deciding.question import Purpose
from ensembles.errors import InvalidInputError
from ensembles.options import ReplyOptions
from ensembles.reply import Chunk, Reply
from ensembles.scoring.values import as_value
from llama_index.llms.ensembles.asking import Asker, Context, adapt, text_arguments
from llama_index.llms.ensembles.base import AsyncResponses, Input, Responses
from llama_index.llms.ensembles.documents import is_inner_question
from llama_index.llms.ensembles.ptoco import USABLE_WINDOW
from llama_index.llms.ensembles.thinking import message_with_thinking
from llama_index.llms.ensembles.tools import EnsembleLLM, Output
from llama_index.llms.ensembles.translate import Transcript, core_messages, core_tool, logprobs_of


class PedalLLM(PedalFields, EnsembleLLM):
    """`PedalLLM(models=[...])` or `PedalLLM(config_file=...)`: an LLM that votes on answers.

    `PedalLLM(llm, examples)` is the paper's method, with one text prompt. docs/frameworks.md describes the arguments.
    """

    _WRAPPED: ClassVar = {"llm", *PedalFields._WRAPPED}
    _adapt: ClassVar = adapt

    llm: LLM | None = Field(None, exclude=True)

    def __init__(self, llm: Any = None, examples: Any = None, **options: Any) -> None:
        if llm is None or isinstance(llm, list | tuple) or (isinstance(llm, str) and examples is None):
            super().__init__(**{"models": llm, "examples": examples, **options})
            return
        if "models" in options:
            raise InvalidInputError("Pass llm=... for one text prompt or models=[...] for turns, and not both.")
        judge = options.get("judge") or llm
        text = {} if options.get("config_file") or options.get("pedal") else text_arguments(llm, judge)
        # Its objects are asked for in the prompt and read from the text, whatever the model.
        mode = {"pydantic_program_mode": PydanticProgramMode.LLM} if text else {}
        super().__init__(**{"models": llm, "examples": examples, **mode, **options, **text})
        self.__dict__.update({"llm": llm, "judge": judge} if text else {})

    def __setstate__(self, state: dict[Any, Any]) -> None:
        BaseModel.__setstate__(self, state)  # LlamaIndex's own would call the constructor with the fields

    def _rewrap(self, changes: dict[str, Any]) -> None:
        llm = changes.pop("llm", None if {"models", "pedal"} & changes.keys() else self.llm)
        super()._rewrap(changes | ({} if llm is None or llm is self.llm else {"models": [Asker(llm)]}))
        self.__dict__["llm"] = llm

    @classmethod
    def class_name(cls) -> str:
        return "PedalLLM"

    @property
    def metadata(self) -> LLMMetadata:
        pedal = self.pedal
        inner = [_metadata(model) for model in pedal.models] or [LLMMetadata(model_name=pedal.name)]
        exemplars = max(len(get_tokenizer()(text)) for text in overheads(pedal))
        return LLMMetadata(
            context_window=min(one.context_window for one in inner) - exemplars,
            num_output=pedal.options.max_tokens or max(one.num_output for one in inner),
            is_chat_model=True,
            is_function_calling_model=all(one.is_function_calling_model for one in inner),
            model_name=f"PEDAL over {', '.join(one.model_name for one in inner)}",
        )

    def to_payload(self) -> dict[str, Any]:
        # Read on the event loop before every call, so it must not look up the window.
        inner = {"llm": self.llm.to_payload()} if self.llm else {"model_name": self.pedal.name}
        return {"class_name": self.class_name(), **inner}

    def _prepare_chat_with_tools(
        self,
        tools: Sequence[BaseTool],
        user_msg: str | ChatMessage | None = None,
        chat_history: list[ChatMessage] | None = None,
        verbose: bool = False,
        allow_parallel_tool_calls: bool = False,
        tool_required: bool = False,  # LlamaIndex passes it only if the signature names it
        **kwargs: Any,
    ) -> dict[str, Any]:
        """The tools stay as they are, for the LLMs that are asked in turn."""
        keywords = super()._prepare_chat_with_tools(
            [], user_msg, chat_history, verbose, allow_parallel_tool_calls, tool_required, **kwargs
        )
        return {**keywords, "tools": list(tools)}

    def _answer(self, prompt: Input, formatted: bool, options: dict[str, Any]) -> ChatResponse:
        return _response(self.pedal.run(*self._start(prompt, options)))

    async def _aanswer(self, prompt: Input, formatted: bool, options: dict[str, Any]) -> ChatResponse:
        return _response(await self.pedal.arun(*self._start(prompt, options)))

    def _respond(self, prompt: Input, formatted: bool, options: dict[str, Any]) -> Responses:
        relay = _Relay()
        with closing(self.pedal.run_streaming(*self._start(prompt, options))) as items:
            yield from map(relay.response, items)

    async def _arespond(self, prompt: Input, formatted: bool, options: dict[str, Any]) -> AsyncResponses:
        relay = _Relay()
        async with aclosing(self.pedal.arun_streaming(*self._start(prompt, options))) as items:
            async for item in items:
                yield relay.response(item)

    def _start(self, prompt: Input, keywords: dict[str, Any]) -> tuple[Steps[Decision], Context]:
        messages = [ChatMessage(role="user", content=prompt)] if isinstance(prompt, str) else list(prompt)
        turns, options = core_messages(messages), self._call_options(keywords)
        if given := options.get("tools"):
            options["tools"] = [core_tool(tool) if isinstance(tool, BaseTool) else tool for tool in given]
        context = Context(list(zip(turns, messages, strict=True)), self.callback_manager.handlers)
        searches = frozenset(tool.metadata.get_name() for tool in given or () if isinstance(tool, RetrieverTool))
        turns, purpose = with_found(turns, searches), Purpose(searches, is_inner_question())
        return self.pedal.steps(turns, self._variables(keywords), self._for_voters(options), purpose), context

    # By JSON Schema rather than through a tool, since that is what a fit measures and what every model can do.

    def structured_predict(
        self, output_cls: type[Output], prompt: Any, llm_kwargs: dict[str, Any] | None = None, **args: Any
    ) -> Any:
        if self.pydantic_program_mode != PydanticProgramMode.DEFAULT:
            return super().structured_predict(output_cls, prompt, llm_kwargs, **args)
        response = self.chat(**self._asking_for(output_cls, prompt, args), **llm_kwargs or {})
        return output_cls.model_validate_json(response.message.content or "")

    async def astructured_predict(
        self, output_cls: type[Output], prompt: Any, llm_kwargs: dict[str, Any] | None = None, **args: Any
    ) -> Any:
        if self.pydantic_program_mode != PydanticProgramMode.DEFAULT:
            return await super().astructured_predict(output_cls, prompt, llm_kwargs, **args)
        response = await self.achat(**self._asking_for(output_cls, prompt, args), **llm_kwargs or {})
        return output_cls.model_validate_json(response.message.content or "")


def _metadata(model: Any) -> LLMMetadata:
    if isinstance(model, Asker):
        return LLMMetadata.model_validate(model.model.metadata)
    window: dict[str, Any] = {"context_window": int(model.window * USABLE_WINDOW)} if model.window else {}
    limit = getattr(model, "defaults", {}).get("max_tokens", ReplyOptions().max_tokens)
    return LLMMetadata(
        **window,
        num_output=limit,
        is_function_calling_model=isinstance(model, Local | FrameworkBackend),
        model_name=model.name,
    )


class _Relay:
    """A lone voter's responses as they come, and then the decision's."""

    def __init__(self) -> None:
        self._transcript, self._has_text = Transcript(), False

    def response(self, item: Piece | Decision) -> ChatResponse:
        if isinstance(item, Decision):
            return _response(item).model_copy(update={"delta": "" if self._has_text else content(item)})
        self._has_text |= bool(item.text)
        if isinstance(item.original, ChatResponse):
            return item.original
        return self._transcript.add(Chunk(item.text, item.reasoning))


class _Raw(dict[str, Any]):
    """The provider's own reply by attribute, as from its wrapper. By key it has the decision's details too."""

    def __init__(self, ours: Any = (), own: Any = None) -> None:
        super().__init__({**(dict(own) if isinstance(own, BaseModel | Mapping) else {}), **dict(ours)})
        self._own = own

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._own, name)


def _response(decision: Decision) -> ChatResponse:
    """The winner's own response where it has one, with the decision's details added."""
    original, added = decision.answer.original, details(decision)
    message = message_with_thinking(original, content(decision), decision.tool_calls)
    logprobs = logprobs_of(original) if isinstance(original, Reply) else getattr(original, "logprobs", None)
    response = original if isinstance(original, ChatResponse) else ChatResponse(message=message, logprobs=logprobs)
    blocks = [block for block in response.message.blocks if isinstance(block, ToolCallBlock)]
    said = [(block.tool_name, as_value(block.tool_kwargs or {})) for block in blocks]
    if all(block.tool_call_id for block in blocks) and is_as_written(decision, response.message.content or "", said):
        message = response.message
    own = getattr(original, "raw", None)
    usage = _Raw(decision.usage.openai_style(), _Raw((), own).get("usage"))  # token counters read the sum from here
    kwargs = {**getattr(original, "additional_kwargs", {}), **added}
    return response.model_copy(
        update={"message": message, "raw": _Raw({**added, "usage": usage}, own), "additional_kwargs": kwargs}
    )
