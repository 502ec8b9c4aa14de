"""Tools and structured prediction, over the methods of `StreamingLLM`."""

import copy
import json
from collections.abc import AsyncGenerator, Generator, Sequence
from contextlib import aclosing, closing
from dataclasses import dataclass
from typing import Any, TypeVar

from llama_index.core.base.llms.types import ChatMessage, ChatResponse, ToolCallBlock
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.llms.llm import ToolSelection
from llama_index.core.program.utils import FlexibleModel
from llama_index.core.prompts import BasePromptTemplate, PromptTemplate
from llama_index.core.tools import BaseTool, FunctionTool, ToolMetadata
from pydantic import BaseModel

from ensembles.adapters.keywords import PartialJSON
from llama_index.llms.ensembles.base import StreamingLLM
from llama_index.llms.ensembles.translate import core_tool

Output = TypeVar("Output", bound=BaseModel)


@dataclass
class SchemaMetadata(ToolMetadata):
    """A tool's parameters as a schema, where LlamaIndex would derive them from a class."""

    parameters: str = "{}"

    def get_parameters_dict(self) -> Any:
        return json.loads(self.parameters)  # a new copy each time, since providers change it


def mended(tool: BaseTool) -> BaseTool:
    """LlamaIndex loses the properties of a recursive class, and then fails to call its tool for lack of them."""
    if "properties" in tool.metadata.get_parameters_dict() or not isinstance(tool, FunctionTool):
        return tool
    parameters, tool = json.dumps(core_tool(tool)["function"]["parameters"]), copy.copy(tool)
    tool._metadata = SchemaMetadata(**vars(tool.metadata), parameters=parameters)
    return tool


class EnsembleLLM(StreamingLLM, FunctionCallingLLM):
    def predict_and_call(self, tools: Sequence[BaseTool], *args: Any, **kwargs: Any) -> Any:
        return super().predict_and_call(list(map(mended, tools)), *args, **kwargs)

    async def apredict_and_call(self, tools: Sequence[BaseTool], *args: Any, **kwargs: Any) -> Any:
        return await super().apredict_and_call(list(map(mended, tools)), *args, **kwargs)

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
            "tools": [core_tool(tool) for tool in tools],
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
    # A call arrives whole anyway, so these streams hold the one finished object. With `stream_partial`,
    # the object is the reply's own text instead, which can be shown while it is written.

    def _structured_stream_call(
        self, output_cls: type[Output], prompt: PromptTemplate, llm_kwargs: dict[str, Any] | None = None, **args: Any
    ) -> Generator[Any, None, None]:
        options, written = dict(llm_kwargs or {}), PartialJSON()
        if not options.pop("stream_partial", False):
            yield self.structured_predict(output_cls, prompt, options, **args)
            return
        with closing(self.stream_chat(**self._asking_for(output_cls, prompt, args), **options)) as responses:
            for response in responses:
                yield from _objects(output_cls, response, written)

    async def _structured_astream_call(
        self, output_cls: type[Output], prompt: PromptTemplate, llm_kwargs: dict[str, Any] | None = None, **args: Any
    ) -> AsyncGenerator[Any, None]:
        options, written = dict(llm_kwargs or {}), PartialJSON()

        async def objects() -> AsyncGenerator[Any, None]:
            if not options.pop("stream_partial", False):
                yield await self.astructured_predict(output_cls, prompt, options, **args)
                return
            stream = await self.astream_chat(**self._asking_for(output_cls, prompt, args), **options)
            async with aclosing(stream) as responses:
                async for response in responses:
                    for one in _objects(output_cls, response, written):
                        yield one

        return objects()

    def _asking_for(self, output_cls: type[Output], prompt: BasePromptTemplate, args: dict[str, Any]) -> dict[str, Any]:
        messages = self._extend_messages(prompt.format_messages(llm=self, **args))
        return {"messages": messages, "response_format": output_cls}


def _objects(output_cls: type[BaseModel], response: ChatResponse, written: PartialJSON) -> list[BaseModel]:
    """The unfinished object if it has grown, or on the last response the validated whole."""
    text = response.message.content or ""
    if response.additional_kwargs.keys() & {"agreement", "pedal"}:
        return [output_cls.model_validate_json(text)]
    fields = written.advance(text)
    if not isinstance(fields, dict):
        return []
    return [FlexibleModel.model_validate(dict.fromkeys(output_cls.model_fields) | fields)]
