"""`with_structured_output`: from any of LangChain's ways to write a schema, to a runnable that returns objects."""

import json
from typing import Any, Literal, get_args

from langchain_core.exceptions import OutputParserException
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable, RunnableLambda
from langchain_core.utils.function_calling import convert_to_json_schema
from langchain_core.utils.pydantic import is_basemodel_subclass
from pydantic import BaseModel

from ensembles.errors import InvalidInputError
from ensembles.options import refuse_unknown

Method = Literal["json_schema", "function_calling", "json_mode"]


def structured(
    model: BaseChatModel, schema: Any, method: Method, include_raw: bool, options: dict[str, Any]
) -> Runnable[LanguageModelInput, Any]:
    refuse_unknown([method], get_args(Method), "method")
    if schema is None and method != "json_mode":
        raise InvalidInputError(f"method={method!r} needs a schema.")
    json_schema = _json_schema(schema)
    if schema is not None:
        options = {**options, "ls_structured_output_format": {"kwargs": {"method": method}, "schema": schema}}
    if method == "function_calling":
        name = json_schema.get("title", "respond")
        tool = {"name": name, "description": json_schema.get("description", ""), "parameters": json_schema}
        bound = model.bind_tools([{"type": "function", "function": tool}], tool_choice=name, **options)
    else:
        bound = model.bind_tools([], json_schema=json_schema, **options)

    # Not LangChain's JSON parsers: they stream partial objects, which may then never be completed.
    def parse(message: AIMessage) -> Any:
        value = message.tool_calls[0]["args"] if message.tool_calls else json.loads(message.text)
        if not (isinstance(schema, type) and is_basemodel_subclass(schema)):
            return value
        try:
            return schema.model_validate_json(json.dumps(value)) if issubclass(schema, BaseModel) else schema(**value)
        except ValueError as error:  # from a validator, which no schema describes
            raise OutputParserException(str(error), llm_output=json.dumps(value)) from error

    def parse_beside_raw(message: AIMessage) -> dict[str, Any]:
        try:
            return {"raw": message, "parsed": parse(message), "parsing_error": None}
        except OutputParserException as error:
            return {"raw": message, "parsed": None, "parsing_error": error}

    return bound | RunnableLambda(parse_beside_raw if include_raw else parse)


def _json_schema(schema: Any) -> dict[str, Any]:
    match schema:
        case None:
            return {"type": "object"}
        case type() if issubclass(schema, BaseModel):
            return schema.model_json_schema()  # LangChain's conversion would cut a recursive one short
        case {"name": str(name), "schema": dict(inner)}:
            return {"title": name, **inner}
        case dict() if not {"function", "parameters", "input_schema"} & schema.keys():
            return schema
    return convert_to_json_schema(schema)
