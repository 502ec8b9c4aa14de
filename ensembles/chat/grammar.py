"""One grammar over the bytes that all members share, for JSON replies and tool calls."""

import json
from collections.abc import Mapping
from functools import cache
from typing import Any

from llguidance import LLMatcher, LLTokenizer

from ensembles.chat.output import END_THINK, THINK
from ensembles.errors import EnsembleError, InvalidInputError
from ensembles.ptoco.vote import END, Ranking, tally

# With the whitespace fixed, a small model cannot loop on it.
_ONE_LINE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
# When no member proposes anything legal, close whatever is open, so that the value comes to an end.
_CLOSERS_FIRST = b'"}],' + bytes(range(0x30, 0x100)) + bytes(range(0x30))


class Grammar:
    def __init__(self, source: str) -> None:
        self._matcher = LLMatcher(_byte_tokenizer(), source, log_level=0)
        self._text = bytearray()
        self._check()

    @property
    def complete(self) -> bool:
        return self._matcher.is_accepting()

    @property
    def exhausted(self) -> bool:
        """Whether nothing more could follow."""
        return not any(self._matcher.compute_logit_bias()[:256])

    def restrict(self, ranking: Ranking) -> Ranking:
        """Cut each candidate to its legal start, and give the legal ones all the probability.

        Cutting keeps the intent of a token that differs only in layout, such as a quote followed by a newline.
        """
        legal = [(start, p) for text, p in ranking if (start := self._legal_start(text))]
        if legal == ranking:
            return ranking
        scale = sum(p for _, p in ranking) / sum(p for _, p in legal) if legal else 0.0
        return sorted(((text, p * scale) for text, p in tally(legal).items()), key=lambda item: -item[1])

    def forced(self) -> bytes:
        return self._matcher.compute_ff_bytes()

    def last_resort(self) -> bytes:
        if self.complete:
            return END
        if self._text.lstrip().startswith(THINK.encode()) and END_THINK.encode() not in self._text:
            return END_THINK.encode()
        allowed = self._matcher.compute_logit_bias()
        self._check()
        return self.forced() or next(bytes([byte]) for byte in _CLOSERS_FIRST if allowed[byte])

    def read(self, text: bytes) -> None:
        self._text += text
        self._matcher.consume_tokens(list(text))
        self._check()

    def _legal_start(self, candidate: bytes) -> bytes:
        if candidate == END:
            return END if self.complete else b""
        return candidate[: self._matcher.validate_tokens(list(candidate))]

    def _check(self) -> None:
        if self._matcher.is_error():
            raise EnsembleError(f"The grammar failed: {self._matcher.get_error().splitlines()[0]}")


@cache
def _byte_tokenizer() -> LLTokenizer:
    return LLTokenizer("byte")


def json_rule(schema: Mapping[str, Any], what: str) -> str:
    try:
        narrowed = schema if _combines(schema) else _closed(schema)
        rule = f"%json {json.dumps({**narrowed, 'x-guidance': _ONE_LINE}, default=str)}"
    except (AttributeError, TypeError, ValueError) as error:
        raise InvalidInputError(f"{what} is not a JSON Schema: {error}") from error
    if problem := LLMatcher.validate_grammar(f"start: {rule}"):
        cause = problem.split("\n   1 |")[0].split("JSON schema: ")[-1]
        raise InvalidInputError(f"{what} cannot be enforced: {cause}. Simplify it.")
    return rule


def _combines(schema: Any) -> bool:
    """Whether an object anywhere takes its properties from several parts, none of which may then forbid the rest."""
    if isinstance(schema, Mapping):
        merged = len(schema.get("allOf", ())) > 1 or (
            "properties" in schema and bool({"$ref", "allOf"} & schema.keys())
        )
        return merged or any(map(_combines, schema.values()))
    return isinstance(schema, list) and any(map(_combines, schema))


def _closed(schema: Any) -> Any:
    """Where a schema lists properties and is silent on others, forbid others: small models invent them without end."""
    if not isinstance(schema, Mapping):
        return schema
    closed = dict(schema)
    for key in {"properties", "$defs", "definitions"} & closed.keys():
        closed[key] = {name: _closed(part) for name, part in closed[key].items()}
    if "items" in closed:
        closed["items"] = _closed(closed["items"])
    if "properties" not in closed:
        for key in {"anyOf", "oneOf", "prefixItems"} & closed.keys():
            closed[key] = [_closed(part) for part in closed[key]]
    elif not {"anyOf", "oneOf", "minProperties"} & closed.keys() and all(
        name in closed["properties"] for name in closed.get("required", ())
    ):
        closed.setdefault("additionalProperties", False)
    return closed
