"""The form in which a question wants its answer: text, a JSON value, or the arguments of one forced call."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ensembles.backends.calls import Completion
from ensembles.chat.tools import name_of
from ensembles.deciding import answers
from ensembles.deciding.question import Question
from ensembles.errors import InvalidInputError
from ensembles.reply import ToolCall, Usage, call_id

TOOL_OPTIONS = ("tools", "tool_choice", "parallel_tool_calls")
_ANNOTATIONS = {"title", "description", "$defs", "definitions", "$schema", "default", "examples"}
_DEEPEST = 12  # a schema may refer to itself


def forced_tool(question: Question) -> Mapping[str, Any] | None:
    """The one tool that must be called, which is how frameworks often ask for an object."""
    tools = [tool.get("function", tool) for tool in question.options.get("tools") or ()]
    choice = question.options.get("tool_choice") or "auto"
    forced = [tool for tool in tools if choice in ("any", "required", tool.get("name"))]
    return forced[0] if len(forced) == 1 and name_of(forced[0]) else None


def asked_schema(question: Question) -> answers.Schema:
    tool = forced_tool(question)
    return (tool.get("parameters") or {"type": "object"}) if tool else question.schema


def in_asked_form(value: Any, question: Question) -> Completion:
    """`value` as an answer to the question. It may stand for the only field of an object."""
    tool, schema = forced_tool(question), asked_schema(question)
    answer = answers.written(value, schema)
    if problem := answers.violation(schema, answer.value):
        raise InvalidInputError(
            f"The answer {value!r:.80}, which is to be given as it is, breaks the schema: {problem}"
        )
    if tool is None:
        return answer
    return Completion("", Usage(), "tool_calls", [ToolCall(call_id(), tool["name"], answer.value)])


def in_plain_form(question: Question, schema: answers.Schema) -> Question:
    """The question with no tools, and with this schema or none."""
    options = {name: value for name, value in without_tools(question).options.items() if name != "json_schema"}
    return replace(question, options=options if schema is None else {**options, "json_schema": schema})


def requires_call(question: Question) -> bool:
    return question.options.get("tool_choice", "auto") not in ("auto", "none")


def without_tools(question: Question) -> Question:
    return replace(question, options={k: v for k, v in question.options.items() if k not in TOOL_OPTIONS})


def fields_of(schema: answers.Schema) -> frozenset[str] | None:
    return None if schema is None else frozenset(essence(schema).get("properties", ()))


def essence(schema: Any, root: Any = None, depth: int = 0) -> Any:
    """The schema with its references filled in, and without what a framework adds in passing, such as titles."""
    root = root or schema
    if isinstance(schema, list):
        return [essence(part, root, depth) for part in schema]
    if not isinstance(schema, Mapping) or depth > _DEEPEST:
        return schema
    kept = {key: value for key, value in schema.items() if key not in _ANNOTATIONS}
    match str(kept.get("$ref")).split("/"):
        case ["#", section, name] if name in root.get(section, ()):
            del kept["$ref"]
            return essence({**root[section][name], **kept}, root, depth + 1)
    if kept.get("additionalProperties") is False:
        del kept["additionalProperties"]
    if "enum" in kept:
        return {"enum": sorted(kept["enum"], key=repr)}
    inner = {key: essence(value, root, depth + 1) for key, value in kept.items() if key != "properties"}
    if "required" in inner:
        inner["required"] = sorted(inner["required"])
    if "properties" in kept:
        inner["properties"] = {name: essence(part, root, depth + 1) for name, part in kept["properties"].items()}
    return inner
