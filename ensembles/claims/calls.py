"""A call's arguments are claims, and its conversation is their evidence."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from ensembles.chat.messages import Message
from ensembles.chat.schemas import violations
from ensembles.chat.tools import functions_of
from ensembles.claims.arguments import MADE_UP, SLIP, WORKED_OUT, Doubt, Given, is_setting
from ensembles.claims.claim import Claim
from ensembles.claims.split import in_words
from ensembles.reply import ToolCall
from ensembles.text.leaves import Path, dotted, leaves

_SAME_ACTS = (
    "delete remove erase drop wipe",
    "update change modify edit",
    "book reserve",
    "transfer pay wire",
    "send email mail",
    "run execute",
    "cancel",
    "refund",
    "close",
)
_READS = ("get", "list", "read", "search", "find", "check", "look", "show")
_ASIDE = re.compile(r"(?<=not|n['\u2019]t), [^,.\n]{1,40},", re.IGNORECASE)  # "Do not, on any account, delete it"
_NOT = (
    r"(?:\b(?:do|must|should|shall)\snot|\b(?:do|must|should)n['\u2019]?t|\bnever|\bnot\sto|\bno\sneed\sto|\bwithout|\bavoid)"
    r"(?:\s(?:want|wish|need|you|to|ever|actually|really|yet|please|\w+\sor))*\s$"
)
_MUST_NOT_BE = re.compile(r"\b(?:must|should|shall|may)(?: not|n['\u2019]t| never) be (\w+)")
_CLAUSE_END = re.compile(r"[.!?;,:]\s|\n|\s(?:but|and|just|only|instead)\s")
_ANYTHING = re.compile(r"\W*(?:$|(?:it|them|that|this|those|anything|any|yet|or)\b)")
_FAILED = re.compile(r"\berror\b|not found|no such|invalid|unknown", re.IGNORECASE)


class Transcript:
    """The messages before a reply, and the tools that it could call."""

    def __init__(self, messages: Sequence[Message], tools: Sequence[Mapping[str, Any]]) -> None:
        self.messages, self._tools = messages, functions_of(tools)
        self._has_others = len(tools) > len(self._tools)  # a provider's built-in tools

    @cached_property
    def evidence(self) -> list[str]:
        """The model's own words are none, even where a tool's error repeats them."""
        calls = {call.id: call for message in self.messages for call in message.tool_calls}
        texts = []
        for message in self.messages:
            text = message.content
            if message.role == "tool" and message.call_id in calls and _FAILED.search(text[:100]):
                for _, value in leaves(calls[message.call_id].arguments):
                    text = re.sub(rf"(?<!\w){re.escape(str(value))}(?!\w)", "", text)
            texts += [text] if text and message.role != "assistant" else []
        return texts

    def claims(self, calls: Sequence[ToolCall], *, is_object: bool = False) -> list[Claim]:
        """What is in doubt. Of a call that only stands for an object, that is a near miss of an id or an amount."""
        return [claim for call in calls for claim in self._claims(call, is_object)]

    def _claims(self, call: ToolCall, is_object: bool) -> list[Claim]:
        if self._tools and call.name not in self._tools and not self._has_others:
            return [_of_call(call, "", "No tool has that name.")]
        found = [] if is_object else [_of_call(call, "", why) for why in self._forbidding(call)]
        broken = violations(self._parameters(call), call.arguments)
        found += [_of_call(call, path, f"It breaks the schema: {why}") for path, why in broken.items()]
        for path, value, doubt in self._doubts(call, is_object):
            if dotted(path) not in broken:
                text = f"{call.name}: {dotted(path)} = {json.dumps(value, ensure_ascii=False, default=str):.200}"
                found.append(Claim(text, doubt.verdict, doubt.support, path=dotted(path), instead=doubt.instead))
        return found

    def lacking(self, call: ToolCall) -> list[str]:
        """The required arguments for which nothing was given, or for an id only a stand-in, such as an email."""
        lacked = [path for path, _, doubt in self._doubts(call) if doubt.support <= MADE_UP]
        results = "\n".join(message.content for message in self.messages if message.role == "tool")
        for name, value in call.arguments.items():
            *subject, last = in_words((name,)).split() or [""]
            is_named = re.search(rf"\b(?:{'|'.join(map(re.escape, [*subject, last]))})", " ".join(self.requests), re.I)
            if (
                last == "id"
                and str(value) not in results
                and not (is_named and re.fullmatch(r"[^@]*\d[^@]*", str(value)))
            ):
                lacked.append((name,))
        required = self._parameters(call).get("required") or ()
        return list(dict.fromkeys(in_words(path[-2:]) for path in lacked if path[0] in required))

    def _doubts(self, call: ToolCall, is_object: bool = False) -> Iterator[tuple[Path, Any, Doubt]]:
        root = self._parameters(call)
        for path, value in leaves(call.arguments):
            schemas = _schemas_at(root, path)
            if any("enum" in one or "const" in one or one.get("default", ...) == value for one in schemas):
                continue
            name = in_words(tuple(key for key in path if isinstance(key, str))[-1:])
            about = " ".join(str(one.get("description", "")) for one in schemas)
            doubt = self.given.doubt(value, name, about)
            if not doubt or (is_object and (is_setting(value, name) or not doubt.instead)):
                continue
            is_optional = bool(root) and path[0] not in (root.get("required") or ())
            is_mistyped = doubt.instead and doubt.instead in "".join(self.requests[-1:])
            is_chosen = is_optional and is_setting(value, name) and not is_mistyped
            yield path, value, Doubt(WORKED_OUT) if is_chosen else doubt

    def _forbidding(self, call: ToolCall) -> list[str]:
        """The user's words that forbid the call, unless later ones ask for it or accept an offer of it."""
        name = in_words((call.name,)).replace("-", " ").replace(".", " ").split() or [call.name]
        verbs = () if name[0] in _READS else name  # get_refund refunds nothing
        acts = next((one.split() for verb in verbs for one in _SAME_ACTS if verb in one.split()), name[:1])
        act = re.compile(rf"\b(?:{'|'.join(re.escape(one.removesuffix('e')) for one in acts)})(?:e|\w?ing)?\b")
        values = {word for _, value in leaves(call.arguments) for word in re.findall(r"\w{2,}", str(value).casefold())}
        for message in reversed(self.messages):
            if message.role == "assistant" and "?" in message.content and act.search(message.content.casefold()):
                break
            asked, refused = list[tuple[str, str]](), list[tuple[str, str]]()
            for clause in _CLAUSE_END.split(_ASIDE.sub("", message.content)) if message.role == "user" else ():
                if found := act.search(folded := clause.casefold()):
                    is_negated = re.search(_NOT, folded[max(0, found.start() - 80) : found.start()])
                    (refused if is_negated else asked).append((clause, folded[found.end() :]))
                elif (found := _MUST_NOT_BE.search(folded)) and found[1].startswith(tuple(one[:-1] for one in acts)):
                    refused.append((clause, folded[: found.start()]))
            wanted = {word for _, rest in asked for word in re.findall(r"\w+", rest)}
            for clause, rest in refused:
                words = set(re.findall(r"\w+", rest))
                is_of_another = any(re.search(r"\d", word) for word in words - values)
                is_of_its_kind = _ANYTHING.match(rest) or any(word.removesuffix("s") in rest for word in name[1:])
                if not is_of_another and (words & values - wanted or (is_of_its_kind and not asked)):
                    return [f"The user said: {clause.strip():.200}"]
            if asked:
                break
        return []

    def _parameters(self, call: ToolCall) -> Mapping[str, Any]:
        return self._tools[call.name]["parameters"] if call.name in self._tools else {}

    @cached_property
    def requests(self) -> list[str]:
        return [message.content for message in self.messages if message.role == "user"]

    @cached_property
    def given(self) -> Given:
        return Given(self.evidence, self.requests)


def least_support(claims: Sequence[Claim]) -> float:
    return min((claim.support for claim in claims), default=1.0)


def _of_call(call: ToolCall, path: str, why: str) -> Claim:
    return Claim(f"{call.name}: {path}" if path else call.name, "contradicted", SLIP, path=path or None, evidence=why)


def _schemas_at(root: Mapping[str, Any], path: Path) -> list[Mapping[str, Any]]:
    """Those that speak of the value at `path`, through references and alternatives."""

    def opened(schema: Any, depth: int = 0) -> list[Mapping[str, Any]]:
        if not isinstance(schema, Mapping) or depth > 3:
            return []
        *_, section, name = ["", *str(schema.get("$ref", "")).split("/")]
        others = [
            root.get(section, {}).get(name),
            *(one for key in ("anyOf", "oneOf", "allOf") for one in schema.get(key, ())),
        ]
        return [schema, *(one for other in others for one in opened(other, depth + 1))]

    found = opened(root)
    for key in path:
        parts = [one.get("items") if isinstance(key, int) else (one.get("properties") or {}).get(key) for one in found]
        found = [one for part in parts for one in opened(part)]
    return found
