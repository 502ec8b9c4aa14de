"""Between the shared text and a member that marks reasoning, answers or calls in its own way.

The shared `<think>hm</think>Oslo` is `[THINK]hm[/THINK]Oslo` to one member, and to another
`<|channel|>analysis<|message|>hm<|end|><|start|>assistant<|channel|>final<|message|>Oslo`.
Either side can be midway through a marker. What the member has read since then is tentative, and is taken back.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ensembles.chat.output import END_THINK, THINK
from ensembles.chat.templates import Dialect
from ensembles.members.tokens.vocabulary import MARK
from ensembles.ptoco.context import Context
from ensembles.ptoco.vote import END

Part = Literal["start", "thought", "gap", "answer", "calls"]


@dataclass(frozen=True)
class Marker:
    own: bytes
    shared: bytes
    then: Part


class Translator:
    def __init__(self, context: Context, dialect: Dialect) -> None:
        self._context, self._lead = context, dialect.lead
        vocabulary = context.vocabulary

        def marker(own: str, shared: str, then: Part) -> Marker:
            return Marker(vocabulary.mark(own), shared.encode(), then)

        calls = [marker(trigger, trigger, "calls") for trigger in dialect.triggers]
        self._markers: dict[Part, list[Marker]] = {"start": calls, "gap": calls}
        self._markers["answer"] = [call for call in calls if not call.own[:1].isalnum()]  # or most words would be one
        self._markers["calls"] = [marker(control, control, "calls") for control in dialect.in_calls]
        if dialect.thought:
            self._markers["start"] = [marker(dialect.thought[0], THINK, "thought"), *calls]
            self._markers["thought"] = [marker(dialect.thought[1], END_THINK, "gap")]
        ends = (vocabulary.control.get(token) for token in vocabulary.end_tokens)
        self._ends = tuple(vocabulary.mark(end) for end in ends if end)
        self._part: Part = "answer" if dialect.continuing else "start"
        self._held = b""  # shared text that may be the beginning of a marker
        self._granted = b""  # the same, of the member's own
        self._settled: Context | None = None

    def candidate(self, token: int) -> bytes | None:
        """What a token would add to the shared text. Empty if only a later one can tell, None if it has no place."""
        return self._translate(token)[0]

    def is_undecided(self, token: int) -> bool:
        """Whether it may be the beginning of a marker."""
        return self._translate(token)[1]

    def grant(self, token: int) -> None:
        """Let the member go on in private, to see where it is heading."""
        self._settled = self._settled or self._context.copy()
        self._granted += self._piece(token)
        self._context.tokens.append(token)

    def read(self, text: bytes, token: int | None) -> None:
        """Append shared text; as `token`, if there is nothing to translate."""
        if self._settled:
            self._context.rewind(self._settled)
        text, self._granted, self._settled = self._held + text, b"", None
        while True:
            markers = self._markers[self._part]
            at, found = _find(text, [marker.shared for marker in markers])
            if not found or not text.startswith((marker := markers[found[0]]).shared, at):
                break
            if marker.then == "thought" and text[:at].strip():
                self._write(text[:at])  # too late for a thought
                text = text[at:]
                continue
            self._write(text[:at])
            self._context.extend(marker.own)
            text, self._part = text[at + len(marker.shared) :], marker.then
        if self._awaits_answer and not text[:at].strip():
            at = 0
        self._write(text[:at], token)
        self._held = text[at:]
        if self._held:
            self._settled = self._context.copy()
            self._context.extend((self._lead if self._awaits_answer else b"") + self._held)

    @property
    def _awaits_answer(self) -> bool:
        return self._part in ("start", "gap")

    def _write(self, text: bytes, token: int | None = None) -> None:
        if self._awaits_answer and text.strip():
            text, self._part = self._lead + text, "answer"
        if token is not None and self._context.vocabulary.piece(token) == text:
            self._context.tokens.append(token)
        elif text:
            self._context.extend(text)

    def _piece(self, token: int) -> bytes:
        vocabulary = self._context.vocabulary
        control = vocabulary.control.get(token)
        return MARK + control.encode() + MARK if control else vocabulary.piece(token) or b""

    def _translate(self, token: int) -> tuple[bytes | None, bool]:
        if not (piece := self._piece(token)):
            return END if token in self._context.vocabulary.end_tokens else None, False
        text, markers = self._granted + piece, [marker for marker in self._markers[self._part] if marker.own]
        if self._awaits_answer and self._lead and not self._held:
            if text.startswith(self._lead):
                text, markers = text.removeprefix(self._lead), self._markers["answer"]
                if not text:
                    return b"", True
            elif self._lead.startswith(text):
                return b"", True
            elif text.isspace() and not self._granted:
                return text, True  # a call may follow, which takes no lead
        at, found = _find(text, [marker.own for marker in markers])
        if found and text.startswith((marker := markers[found[0]]).own, at):
            return _unmarked(text[:at] + marker.shared + text[at + len(marker.own) :]), False
        if MARK not in text:
            return text, bool(found)
        ends = text[text.index(MARK) :].startswith(self._ends) or piece in self._ends
        if not found or MARK in text[:at]:
            return (text.partition(MARK)[0] or END) if ends else None, False
        if len(found) == 1 and not ends:
            return text[:at] + marker.shared, False
        return END if ends else b"", True


def _unmarked(text: bytes) -> bytes | None:
    return None if MARK in text else text


def _find(text: bytes, markers: Sequence[bytes]) -> tuple[int, list[int]]:
    """The first place where a marker stands or may be beginning, and which markers those are."""
    initials = {marker[0] for marker in markers}
    for at, byte in enumerate(text):
        # The mark that closes a control token begins nothing.
        if byte not in initials or text.count(MARK, 0, at) % 2:
            continue
        if found := [n for n, marker in enumerate(markers) if marker.startswith(text[at : at + len(marker)])]:
            return at, found
    return len(text), []
