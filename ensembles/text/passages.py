"""Passages, from either framework's documents, from dicts or from texts, and the one way in which they are worded."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ensembles.errors import InvalidInputError

CONTEXT = "context"
"""The variable in which plain texts are passages too."""
LONGEST_PASSAGE = 500_000  # characters
_TEXT_KEYS = ("text", "page_content")


@dataclass(frozen=True)
class Passage:
    text: str
    id: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    body: str | None = field(default=None, compare=False)
    """A node's own text. Its `text` also has the metadata that LlamaIndex shows a model."""


class Passages(tuple[Passage, ...]):
    """The value of a prompt's variable. A model is shown the texts, with a blank line between them."""

    __slots__ = ()

    def __str__(self) -> str:
        return "\n\n".join(passage.text for passage in self)

    def at(self, places: Iterable[int]) -> "Passages":
        return Passages(self[place] for place in places)


def passages_variable(variables: Mapping[str, Any], named: str | bool | None) -> str | None:
    """The name of the variable that holds the passages, if any does. `named` is a Pedal's `passages` option."""
    if named is False:
        return None
    if isinstance(named, str):
        return named if named in variables else None
    lists = {name: value for name, value in variables.items() if isinstance(value, list | tuple)}
    if CONTEXT in lists and all(_as_passage(item) is not None for item in lists[CONTEXT]):
        return CONTEXT
    names = [name for name, items in lists.items() if items and all(map(is_document, items))]
    if len(names) > 1:
        raise InvalidInputError(f"{names} all hold documents. Name the one to vote on, as in passages={names[0]!r}.")
    return names[0] if names else None


def read_passages(value: Any, source: str) -> Passages:
    """A list of passages, or a single one. `source` names it in an error."""
    passages = []
    for item in value if isinstance(value, list | tuple) else [value]:
        passage = _as_passage(item)
        if passage is None:
            raise InvalidInputError(
                f'{source} must hold passages: texts, Documents, nodes or dicts with a "text". It has {item!r:.60}.'
            )
        if len(passage.text) > LONGEST_PASSAGE:
            raise InvalidInputError(
                f"{source} has a passage of {len(passage.text):,} characters, and the limit is {LONGEST_PASSAGE:,}. "
                "Split it, and pass the parts that a retriever finds."
            )
        passages.append(passage)
    return Passages(passages)


def paragraphs(text: str) -> list[str]:
    """The passages of a text that was joined from them."""
    return [part.strip() for part in re.split(r"\n\s*\n", text) if part.strip()]


def is_document(item: Any) -> bool:
    """Whether it is LangChain's `Document` or LlamaIndex's node, which are known by what they have."""
    return isinstance(item, Passage) or hasattr(item, "page_content") or hasattr(item, "node_id")


def _as_passage(item: Any) -> Passage | None:
    if isinstance(item, Passage):
        return item
    if isinstance(item, str):
        return Passage(item)
    if isinstance(item, Mapping):
        return _from_record(item)
    if hasattr(item, "page_content"):
        return Passage(item.page_content, getattr(item, "id", None), item.metadata)
    if hasattr(item, "node_id"):
        return Passage(item.get_content(metadata_mode="llm"), item.node_id, item.metadata, item.get_content())
    return None


def _from_record(record: Mapping[str, Any]) -> Passage | None:
    """A record with further fields is no passage, since the model would no longer be shown them."""
    key = next((key for key in _TEXT_KEYS if isinstance(record.get(key), str)), None)
    metadata = record.get("metadata") or {}
    if key is None or not isinstance(metadata, Mapping) or record.keys() - {key, "id", "metadata", "type", "score"}:
        return None
    return Passage(record[key], None if record.get("id") is None else str(record["id"]), metadata)
