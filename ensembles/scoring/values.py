"""Reading objects and tool calls, so that they compare as values rather than as text."""

import contextlib
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any

from ensembles.reply import ToolCall

_FENCED = re.compile(r"```(?:json)?(.*?)```", re.S)


def canonical(value: Any) -> Hashable:
    """Equal for values that differ only in case, spacing, the order of fields, or fields that are null."""
    if isinstance(value, Mapping):
        return frozenset((key, canonical(field)) for key, field in value.items() if field is not None)
    if isinstance(value, list | tuple):
        return tuple(map(canonical, value))
    if isinstance(value, str):
        return " ".join(unicodedata.normalize("NFKC", value).casefold().split())
    if isinstance(value, int | float) and not isinstance(value, bool):
        return repr(value).removesuffix(".0")  # exports often put a number in quotes
    return type(value).__name__, repr(value)


def as_value(output: Any) -> Any:
    """What a text spells in JSON, alone or in a code fence, or else the output itself. Calls become mappings."""
    if isinstance(output, str):
        for text in (output, *_FENCED.findall(output)[-1:]):
            with contextlib.suppress(ValueError, RecursionError):
                return json.loads(text)
    if isinstance(output, ToolCall):
        return {"name": output.name, "arguments": output.arguments}
    if isinstance(output, list) and output and all(isinstance(call, ToolCall) for call in output):
        return as_value(output[0]) if len(output) == 1 else [as_value(call) for call in output]
    return output


def as_text(output: Any) -> str:
    return output if isinstance(output, str) else json.dumps(as_value(output), ensure_ascii=False, default=str)


def as_calls(output: Any) -> list[Mapping[str, Any]]:
    """Each call as `{"name", "arguments"}`; none if the output is anything else."""
    value = as_value(output)
    calls = value if isinstance(value, list) else [value]
    return calls if all(isinstance(call, Mapping) and call.keys() == {"name", "arguments"} for call in calls) else []


def read_value(output: Any) -> Hashable | None:
    value = as_value(output)
    return None if isinstance(output, str) and value is output else canonical(value)


def read_calls(output: Any) -> Hashable | None:
    """Parallel calls have no order."""
    calls = [(str(call["name"]), canonical(as_value(call["arguments"]))) for call in as_calls(output)]
    return frozenset(Counter(calls).items()) or None


def fields_right(output: Any, expected: Any) -> float:
    """The share of fields that are right, among those that either object has."""
    value, expected = as_value(output), as_value(expected)
    if not (isinstance(value, Mapping) and isinstance(expected, Mapping) and (names := {*value, *expected})):
        return float(canonical(value) == canonical(expected))
    return sum(canonical(value.get(name)) == canonical(expected.get(name)) for name in names) / len(names)
