"""The app's own messages, kept whole beside the text that votes and checks read from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ensembles.backends.calls import Messages
from ensembles.backends.given import Reading
from ensembles.chat.messages import read_messages

Turn = Mapping[str, Any]


@dataclass(frozen=True)
class Given:
    system: Sequence[Turn] = ()
    asking: Turn | None = None
    """The user's last turn."""
    attached: Sequence[Turn] = ()
    """The other turns that hold more than text."""

    @property
    def has_attachments(self) -> bool:
        return any(map(attachments, [*self.system, *self.attached, self.asking or {}]))

    @property
    def is_only_system(self) -> bool:
        return bool(self.system) and self.asking is None

    def opening(self, text: str) -> Messages:
        """The one system turn, if `text` is not empty. The app's own may be all of it, or a part."""
        if not text:
            return []
        turn = {"role": "system", "content": text}
        own = "\n\n".join(dict.fromkeys(filter(None, map(_text, self.system))))
        before, is_in, after = text.partition(own) if own else ("", "", "")
        is_plain = all(isinstance(one["content"], str) for one in self.system)
        if not is_in or (is_plain and text != own):  # many models take only one system turn
            return [turn]
        first, last = ([{**turn, "content": part.strip()}] if part else [] for part in (before, after))
        return [_standing_for(turn, [*first, *self.system, *last])]

    def restored(self, turns: Messages, asked_at: int) -> Messages:
        """`turns` with what their text left out. A template may have reworded the question."""
        if self.is_only_system:
            return []
        left, restored = list(self.attached), []
        for place, turn in enumerate(turns):
            own = next((one for one in left if turn == text_only(one)), None)
            if place == asked_at and self.asking:
                own = self.asking if turn["content"] == _text(self.asking) else _reworded(self.asking, turn["content"])
            elif own:
                left.remove(own)
            restored.append(_standing_for(turn, [own]) if own else turn)
        return restored


def attachments(turn: Turn) -> list[Any]:
    """Its images, files and whatever else is not text."""
    content = turn.get("content")
    parts = content if isinstance(content, list | tuple) else ()
    return [part for part in parts if isinstance(part, Mapping) and part.get("type") != "text"]


def text_only(turn: Any) -> Any:
    others = attachments(turn) if isinstance(turn, Mapping) else ()
    return {**turn, "content": [part for part in turn["content"] if part not in others]} if others else turn


def _text(turn: Turn) -> str:
    content = turn["content"]
    return content if isinstance(content, str) else read_messages([text_only(turn)], may_be_empty=True)[0].content


def _reworded(turn: Turn, text: str) -> Turn:
    """The last text keeps its marks, such as `cache_control`."""
    if isinstance(turn["content"], str):
        return {**turn, "content": text}
    marked = [part for part in text_only(turn)["content"] if isinstance(part, Mapping)]
    return {**turn, "content": [*attachments(turn), {**(marked[-1] if marked else {}), "type": "text", "text": text}]}


def _standing_for(turn: dict[str, Any], given: Sequence[Turn]) -> dict[str, Any]:
    """Every backend sees an attachment, so that one that cannot read it says so."""
    if others := [part for one in given for part in attachments(one)]:
        content = turn["content"]
        parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
        turn = dict(given[0]) if len(given) == 1 else {**turn, "content": [*others, *parts]}
    return turn if list(given) == [turn] else Reading(turn, list(given))
