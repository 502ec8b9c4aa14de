"""`with_structured_output`: from any of LangChain's ways to write a schema, to a runnable that returns objects."""

import contextlib
import json
from collections.abc import AsyncIterator, Iterator
from enum import Enum
from typing import Any, Literal, get_args, get_origin

from langchain_core.exceptions import OutputParserException
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.output_parsers import BaseTransformOutputParser
from langchain_core.outputs import ChatGeneration, Generation
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.utils.function_calling import convert_to_json_schema
from langchain_core.utils.pydantic import is_basemodel_subclass
from pydantic import BaseModel, TypeAdapter

from ensembles.adapters.keywords import PartialJSON, is_recursive
from ensembles.backends.given import ObjectTool, Reading
from ensembles.backends.hosted.schemas import as_tool
from ensembles.chat.schemas import schema_of
from ensembles.errors import IncompleteOutputError, InvalidInputError, InvalidOutputError
from ensembles.options import refuse_unknown

Method = Literal["json_schema", "function_calling", "json_mode"]
_LABEL = "value"


def structured(
    model: BaseChatModel, schema: Any, given: Method | None, include_raw: bool, partial: bool, options: dict[str, Any]
) -> Runnable[LanguageModelInput, Any]:
    method = given or "json_schema"
    refuse_unknown([method], get_args(Method), "method")
    if schema is None and method != "json_mode":
        raise InvalidInputError(f"method={method!r} needs a schema.")
    json_schema = _json_schema(schema)
    if schema is not None:
        traced = dict(json_schema) if _is_label_type(schema) else schema
        options = {**options, "ls_structured_output_format": {"kwargs": {"method": method}, "schema": traced}}
    if method != "function_calling":
        own = {"schema": schema, **({"method": given} if given else {})}
        if schema is None:
            json_schema = Reading(json_schema, {"response_format": {"type": "json_object"}})
        elif "properties" in json_schema and not is_recursive(json_schema):
            json_schema = Reading(json_schema, own)
        bound = model.bind_tools([], json_schema=json_schema, **options)
    elif partial:
        raise InvalidInputError('A tool call arrives whole. For stream_partial, use method="json_schema".')
    else:
        if _is_label_type(schema):  # a call's arguments are an object
            title, fields = json_schema.pop("title"), {_LABEL: json_schema}
            json_schema = {"title": title, "type": "object", "properties": fields, "required": [_LABEL]}
        is_own = {"title", "properties"} <= json_schema.keys() or isinstance(schema, type)
        is_own = is_own and not (_is_label_type(schema) or is_recursive(json_schema))
        tool = ObjectTool(as_tool(json_schema), schema if is_own else None)
        bound = model.bind_tools([tool], tool_choice=tool["function"]["name"], **options)
    chain = bound | ObjectParser(kind=schema, include_raw=include_raw, stream_partial=partial)
    return _WithParsingError(bound=chain) if include_raw else chain


class _WithParsingError(RunnableBindingBase[LanguageModelInput, Any]):
    """Our models check an object themselves, so a bad one is raised before any parser sees it."""

    def invoke(self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        with _unparsed() as caught:
            return super().invoke(input, config, **kwargs)
        return caught[0]

    async def ainvoke(self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        with _unparsed() as caught:
            return await super().ainvoke(input, config, **kwargs)
        return caught[0]

    def stream(self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        with _unparsed() as caught:
            yield from super().stream(input, config, **kwargs)
        yield from caught

    async def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        with _unparsed() as caught:
            async for result in super().astream(input, config, **kwargs):
                yield result
        for result in caught:
            yield result

    batch, abatch = Runnable.batch, Runnable.abatch  # which go through the methods above
    batch_as_completed, abatch_as_completed = Runnable.batch_as_completed, Runnable.abatch_as_completed
    transform, atransform = Runnable.transform, Runnable.atransform


@contextlib.contextmanager
def _unparsed() -> Iterator[list[dict[str, Any]]]:
    results: list[dict[str, Any]] = []
    try:
        yield results
    except (InvalidOutputError, IncompleteOutputError) as error:
        own = error.original
        raw = own if isinstance(own, AIMessage) else AIMessage(getattr(own, "text", ""))
        results.append({"raw": raw, "parsed": None, "parsing_error": error})


class ObjectParser(BaseTransformOutputParser[Any]):
    """Unlike those of LangChain's JSON parsers, its stream ends in the whole, validated object or in an error."""

    kind: Any
    include_raw: bool
    stream_partial: bool

    @property
    def OutputType(self) -> Any:
        return Any

    def parse(self, text: str) -> Any:
        return self._whole(AIMessage(text))

    def parse_result(self, result: list[Generation], *, partial: bool = False) -> Any:
        assert isinstance(result[0], ChatGeneration)
        return self._whole(result[0].message)

    def _transform(self, input: Iterator[Any]) -> Iterator[Any]:
        message, written = None, PartialJSON()
        for chunk in input:
            message = chunk if message is None else message + chunk
            yield from self._partial(message, written)
        yield self._whole(message)

    async def _atransform(self, input: AsyncIterator[Any]) -> AsyncIterator[Any]:
        message, written = None, PartialJSON()
        async for chunk in input:
            message = chunk if message is None else message + chunk
            for item in self._partial(message, written):
                yield item
        yield self._whole(message)

    def _partial(self, message: AIMessage, written: PartialJSON) -> list[Any]:
        under_way = isinstance(message, AIMessageChunk) and message.chunk_position != "last"
        value = written.advance(message.text) if self.stream_partial and under_way else None
        return [] if value is None else [self._result(message, value)]

    def _whole(self, message: Any) -> Any:
        try:
            return self._result(message, self._object(message))
        except OutputParserException as error:
            if not self.include_raw:
                raise
            return self._result(message, None, error)

    def _result(self, message: AIMessage, parsed: Any, error: Exception | None = None) -> Any:
        return {"raw": message, "parsed": parsed, "parsing_error": error} if self.include_raw else parsed

    def _object(self, message: AIMessage) -> Any:
        if invalid := message.invalid_tool_calls:
            raise OutputParserException(invalid[0]["args"], llm_output=invalid[0]["args"])
        kind, text = self.kind, json.dumps(message.tool_calls[0]["args"]) if message.tool_calls else str(message.text)
        try:
            if _is_label_type(kind):
                value = message.tool_calls[0]["args"][_LABEL] if message.tool_calls else json.loads(text)
                return TypeAdapter(kind).validate_python(value)
            if not (isinstance(kind, type) and is_basemodel_subclass(kind)):
                return json.loads(text)
            return kind.model_validate_json(text) if issubclass(kind, BaseModel) else kind(**json.loads(text))
        except ValueError as error:  # from a validator, which no schema describes
            raise OutputParserException(str(error), llm_output=text) from error


def _is_label_type(schema: Any) -> bool:
    return get_origin(schema) is Literal or (isinstance(schema, type) and issubclass(schema, Enum))


def _json_schema(schema: Any) -> dict[str, Any]:
    if _is_label_type(schema):
        return {"title": getattr(schema, "__name__", "Label"), **TypeAdapter(schema).json_schema()}
    match schema:
        case None:
            return {"type": "object"}
        case type() if issubclass(schema, BaseModel):
            return schema_of(schema)  # LangChain's conversion would cut a recursive one short
        case {"name": str(name), "schema": dict(inner)}:
            return {"title": name, **inner}
        case dict() if not {"function", "parameters", "input_schema"} & schema.keys():
            return schema
    return convert_to_json_schema(schema)
