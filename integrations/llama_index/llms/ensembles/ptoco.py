"""PToco as a LlamaIndex LLM."""

import json
from collections.abc import AsyncGenerator, Generator, Sequence
from contextlib import aclosing
from typing import Any, TypeVar

from llama_index.core.base.llms.types import ChatMessage, ChatResponse, LLMMetadata, ToolCallBlock
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.llms.llm import ToolSelection
from llama_index.core.program.utils import get_program_for_llm
from llama_index.core.prompts import PromptTemplate
from llama_index.core.tools import BaseTool
from pydantic import BaseModel

from ensembles.chat.messages import Prompt
from ensembles.errors import InvalidInputError
from ensembles.options import CallKeywords
from ensembles.ptoco.fields import PTocoFields
from llama_index.llms.ensembles.base import AsyncResponses, Input, Responses, StreamingLLM
from llama_index.llms.ensembles.translate import Transcript, core_messages

Output = TypeVar("Output", bound=BaseModel)

# LlamaIndex packs prompts by tiktoken's count and leaves out the chat template, so it is told of less than there is.
USABLE_WINDOW = 0.75


class PTocoLLM(PTocoFields, StreamingLLM, FunctionCallingLLM):
    """`PTocoLLM(models=[...])`: chat, completion, tools and guaranteed structured prediction."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        if unused := [name for name in ("messages_to_prompt", "completion_to_prompt") if options.get(name)]:
            raise InvalidInputError(f"Each member applies its own chat template, so {unused[0]} has no use. Remove it.")

    @classmethod
    def class_name(cls) -> str:
        return "PTocoLLM"

    @property
    def metadata(self) -> LLMMetadata:
        return LLMMetadata(
            context_window=int(self.ensemble.window * USABLE_WINDOW),
            num_output=self.max_tokens,
            is_chat_model=not self.raw,
            is_function_calling_model=not self.raw,
            model_name=self.ensemble.name,
        )

    def to_payload(self) -> dict[str, Any]:
        # Read on the event loop before every call, so it must not look up the window.
        return {"class_name": self.class_name(), "model_name": self.ensemble.name, "num_output": self.max_tokens}

    def count_tokens(self, prompt: Input) -> int:
        """How many tokens the first member would read, template included."""
        return len(self.ensemble.tokenize(self._request(prompt, False, {})[0], raw=self.raw))

    def _request(self, prompt: Input, formatted: bool, options: dict[str, Any]) -> tuple[Prompt, CallKeywords]:
        call = self._call_options({"raw": formatted or None, **options})
        if isinstance(prompt, str):
            return prompt, call
        if call["raw"] and self.messages_to_prompt:
            return self.messages_to_prompt(prompt), call
        return core_messages(prompt), call

    def _respond(self, prompt: Input, formatted: bool, options: dict[str, Any]) -> Responses:
        (request, call), transcript = self._request(prompt, formatted, options), Transcript()
        for chunk in self.ensemble.stream(request, **call):
            yield transcript.add(chunk)

    async def _arespond(self, prompt: Input, formatted: bool, options: dict[str, Any]) -> AsyncResponses:
        (request, call), transcript = self._request(prompt, formatted, options), Transcript()
        async with aclosing(self.ensemble.astream(request, **call)) as chunks:
            async for chunk in chunks:
                yield transcript.add(chunk)

    def _prepare_chat_with_tools(
        self,
        tools: Sequence[BaseTool],
        user_msg: str | ChatMessage | None = None,
        chat_history: list[ChatMessage] | None = None,
        verbose: bool = False,
        allow_parallel_tool_calls: bool = False,
        tool_required: bool = False,
        **kwargs: Any,
    ) -> dict[str, Any]:
        latest = [ChatMessage(role="user", content=user_msg) if isinstance(user_msg, str) else user_msg]
        return {
            "messages": [*(chat_history or ()), *filter(None, latest)],
            "tools": [tool.metadata.to_openai_tool(skip_length_check=True) for tool in tools],
            "parallel_tool_calls": allow_parallel_tool_calls,
            **kwargs,
            "tool_choice": kwargs.get("tool_choice") or ("any" if tool_required else "auto"),
        }

    def get_tool_calls_from_response(
        self, response: ChatResponse, error_on_no_tool_call: bool = True, **kwargs: Any
    ) -> list[ToolSelection]:
        calls = [
            ToolSelection(
                tool_id=block.tool_call_id or "",
                tool_name=block.tool_name,
                tool_kwargs=json.loads(block.tool_kwargs) if isinstance(block.tool_kwargs, str) else block.tool_kwargs,
            )
            for block in response.message.blocks
            if isinstance(block, ToolCallBlock)
        ]
        if error_on_no_tool_call and not calls:
            raise ValueError("Expected a tool call, and the reply has none. Pass tool_required=True to force one.")
        return calls

    # LlamaIndex predicts an object through a required tool call, but does not require it when streaming.
    # A call arrives whole anyway, so these streams hold the one finished object.

    def _structured_stream_call(
        self, output_cls: type[Output], prompt: PromptTemplate, llm_kwargs: dict[str, Any] | None = None, **args: Any
    ) -> Generator[Any, None, None]:
        program = get_program_for_llm(output_cls, prompt, self, self.pydantic_program_mode)
        yield program(llm_kwargs=llm_kwargs, **args)

    async def _structured_astream_call(
        self, output_cls: type[Output], prompt: PromptTemplate, llm_kwargs: dict[str, Any] | None = None, **args: Any
    ) -> AsyncGenerator[Any, None]:
        program = get_program_for_llm(output_cls, prompt, self, self.pydantic_program_mode)

        async def finished() -> AsyncGenerator[Any, None]:
            yield await program.acall(llm_kwargs=llm_kwargs, **args)

        return finished()
