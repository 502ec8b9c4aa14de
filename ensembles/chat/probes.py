"""Learning how a model writes its replies, by having its chat template write some whose content is known."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from jinja2 import TemplateError

from ensembles.chat.arguments import Tags
from ensembles.chat.calls import COUNT, ID, MAYBE, CallFormat, common_start
from ensembles.chat.output import END_THINK, THINK
from ensembles.chat.schemas import Schema
from ensembles.members.tokens.vocabulary import Vocabulary

# A template is a program, and can fail in any of these ways on turns that it did not expect.
REFUSALS = (TemplateError, TypeError, ValueError, LookupError, AttributeError, ArithmeticError, RecursionError)

_TAG = r"<[^<>]+>|\[[/A-Z_]+\]"
_UNIT = re.compile(rf"{_TAG}|\w+|.", re.DOTALL)
_REASONING = re.compile("think|thought|reasoning", re.IGNORECASE)
_SIGN = re.compile(r"""[<\[|/_.'"](think|thought|reasoning)|(thinking|thought|reasoning)\s*[-_%>|}]""", re.IGNORECASE)
"""One of those words in a tag or a variable, and not merely in a sentence."""
_QUESTION = {"role": "user", "content": "QUESTION"}
_ARGUMENTS = {"key_a": "value_a", "key_b": 7001, "key_c": ["value_c"], "key_d": 7002}
_TYPES = {"key_a": "string", "key_b": "integer", "key_c": "array", "key_d": "integer"}
_PARAMETERS = {"type": "object", "properties": {k: {"type": t, "description": k} for k, t in _TYPES.items()}}
_TOOLS = [{"type": "function", "function": {"name": "probe", "description": "PURPOSE", "parameters": _PARAMETERS}}]
_ID = "callprobe"

# Formats that some templates cannot write, known by their tag.
_UNWRITTEN = [
    CallFormat(
        "<|tool_call_start|>[",
        "(",
        "), ",
        ")]<|tool_call_end|>",
        "<|tool_call_start|>",
        Tags("", None, ("=", ""), ", "),
    ),
    CallFormat('<|tool_call|>[{"name": "', '", "arguments": ', '}, {"name": "', "}]", "<|tool_call|>"),
    CallFormat(
        "<|tool_calls_section_begin|><|tool_call_begin|>functions.",
        f":{COUNT}<|tool_call_argument_begin|>",
        "<|tool_call_end|><|tool_call_begin|>functions.",
        "<|tool_call_end|><|tool_calls_section_end|>",
        "<|tool_calls_section_begin|>",
    ),
]
# Harmony templates name the recipient before the channel, and the models mostly after it.
_HARMONY = ("<|channel|>commentary to=functions.", " <|constrain|>json<|message|>")


@dataclass(frozen=True)
class Calling:
    """What a template can do with tools."""

    format: CallFormat
    lists_tools: bool
    writes_calls: bool = True
    arguments_as_text: bool = False
    """It wants a call's arguments as JSON text, and no content beside them as None."""


class Probes:
    def __init__(self, vocabulary: Vocabulary, options: Mapping[str, Any]) -> None:
        self._vocabulary, self._options = vocabulary, options
        self._prompt = self._after_question(prompt=True)
        self._answer = self._after_question({"content": "ANSWER"})
        self._header = _common_start(self._prompt, self._answer.partition("ANSWER")[0])
        self.thought = self._thought()
        """What opens and closes reasoning. The first is empty if the prompt has opened it for good."""

    @property
    def hides_reasoning(self) -> bool:
        """Whether there are signs of reasoning in a form that was not learned."""
        spellings = "" if THINK in self._vocabulary.reserved else " ".join(self._vocabulary.reserved)
        return not self.thought and bool(_SIGN.search(self._vocabulary.template + spellings))

    def lead(self) -> str:
        """What the model writes before an answer, other than a thought and white space."""
        aligned = self.thought or self._header == self._prompt != self._after_question()
        lead = self._past_thought(self._answer.partition("ANSWER")[0]) if aligned and "ANSWER" in self._answer else ""
        return lead.lstrip()

    def calling(self) -> Calling | None:
        lists_tools = "PURPOSE" in self._render([_QUESTION], _TOOLS, prompt=True)
        result = {"role": "tool", "content": "RESULT", "tool_call_id": _ID, "name": "probe"}
        for as_text in (False, True):
            shows_result = "RESULT" in self._after_question(_calls([_ARGUMENTS], as_text), result, tools=_TOOLS)
            if shows_result and (format := self._format(as_text)):
                return Calling(format, lists_tools, arguments_as_text=as_text)
        named = next((format for format in _UNWRITTEN if format.tag in self._vocabulary.reserved), None)
        if named and "RESULT" in self._after_question({"content": "ANSWER"}, result, tools=_TOOLS):
            return Calling(named, lists_tools, writes_calls=False)
        return None

    def _thought(self) -> tuple[str, str] | None:
        if THINK in self._vocabulary.template or END_THINK in self._vocabulary.template:
            return THINK, END_THINK
        fields = dict.fromkeys(["reasoning_content", "reasoning", "thinking"], "THOUGHT")
        parts = [{"type": "thinking", "thinking": "THOUGHT"}, {"type": "text", "text": "ANSWER"}]
        for turn in ({"content": "ANSWER", **fields}, {"content": parts}):
            text = self._after_question(turn).removeprefix(self._header)
            # A template that does not know parts prints them, keys and all.
            if (found := re.match("(.*)THOUGHT(.+)ANSWER", text, re.DOTALL)) and "type" not in found[2]:
                lead = self._answer.partition("ANSWER")[0].removeprefix(self._header)
                if closing := found[2].removesuffix(lead).strip() or found[2].strip():
                    return found[1].strip(), closing
        text = self._after_question(_calls([_ARGUMENTS]) | fields, tools=_TOOLS).removeprefix(self._header)
        if found := re.match(rf"(.+)THOUGHT\s*({_TAG})", text, re.DOTALL):  # some keep only the thoughts before calls
            return found[1].strip(), found[2]
        reserved = self._vocabulary.reserved - {THINK}
        pairs = ((tag, f"{tag[0]}/{tag[1:]}") for tag in sorted(reserved) if _REASONING.search(tag))
        return self._vocabulary.thought or next((pair for pair in pairs if pair[1] in reserved), None)

    def _format(self, as_text: bool) -> CallFormat | None:
        def written(*arguments: Mapping[str, Any]) -> str:
            return self._call_text(self._after_question(_calls(arguments, as_text), tools=_TOOLS))

        one, two = written(_ARGUMENTS), written(_ARGUMENTS, _ARGUMENTS)
        format = _json_format(one, two) or _tagged_format(one, two, written({}))
        if not format or not format.start:
            return None
        tag = re.match(_TAG, format.start)
        if tag and tag[0] not in self._ends() and not self.lead().startswith(tag[0]):
            format = replace(format, tag=tag[0])
        elif {COUNT, ID} & set(format.start + format.middle):
            return None
        if format.start == "to=functions." and format.middle.startswith("<|channel|>"):
            format = replace(format, variant=_HARMONY)
        last = "".join(_UNIT.findall(format.end)[-1:])
        if last in self._vocabulary.control.values() and last not in (format.between or ""):
            # It may be the end of the turn, for which a model can as well write another token.
            format = replace(format, end=format.end.removesuffix(last) + MAYBE + last + MAYBE)
        tools = {"probe": Schema.of(_PARAMETERS, "The probe", arguments=True)}
        sample = one.replace(COUNT, "0").replace(ID, _ID).replace(MAYBE, "")
        return format if list(format.parse(sample, tools)) == [("probe", _ARGUMENTS)] else None

    def _call_text(self, turn: str) -> str:
        """The calls alone, with their numbers and ids as placeholders."""
        before, _, after = self._answer.partition("ANSWER")
        text = self._past_thought(turn)
        if not self.lead():
            text = text.removeprefix(self._past_thought(before))
        text = _without_common_end(text, after).strip()
        last = text.rfind("probe")
        text = text[: min([len(text), *(at for end in self._ends() if (at := text.find(end, last)) >= 0)])].rstrip()
        text = re.sub(r"\b[01]\b", COUNT, text).replace(_ID, ID)
        return re.sub(rf'(, "\w+": "{ID}"|(?:\[[A-Z_]+\])?{ID})', rf"{MAYBE}\1{MAYBE}", text)

    def _ends(self) -> list[str]:
        return [text for token, text in self._vocabulary.control.items() if token in self._vocabulary.end_tokens]

    def _past_thought(self, turn: str) -> str:
        turn = turn[len(_common_start(self._header, turn)) :]
        return turn.rpartition(self.thought[1])[2] if self.thought else turn

    def _after_question(self, *turns: Mapping[str, Any], tools: Any = None, prompt: bool = False) -> str:
        messages = [_QUESTION, *({"role": "assistant", **turn} for turn in turns)]
        text = self._render(messages, tools, prompt=prompt) or self._render(messages, _TOOLS, prompt=prompt)
        return text.rpartition("QUESTION")[2]

    def _render(self, messages: Sequence[Mapping[str, Any]], tools: Any, *, prompt: bool) -> str:
        render: Callable[..., str] | None = self._vocabulary.render
        try:
            return render(messages, tools=tools, add_generation_prompt=prompt, **self._options) if render else ""
        except REFUSALS:
            return ""


def _calls(arguments: Sequence[Mapping[str, Any]], as_text: bool = False) -> dict[str, Any]:
    functions = [{"name": "probe", "arguments": json.dumps(each) if as_text else each} for each in arguments]
    calls = [{"id": _ID, "type": "function", "function": function} for function in functions]
    return {"content": None if as_text else "", "tool_calls": calls}


def _json_format(one: str, two: str) -> CallFormat | None:
    arguments = r'\{\s*"key_a".*?7002\s*\}'
    if not (found := re.fullmatch(f"(.*?)probe(.*?){arguments}(.*)", one, re.DOTALL)):
        return None
    between = re.search(f"{arguments}(.*?)probe", two, re.DOTALL)
    return CallFormat(found[1], found[2], between[1] if between else None, found[3])


def _tagged_format(one: str, two: str, empty: str) -> CallFormat | None:
    pattern = "(.*?)probe(.*)key_a(.*)value_a(.+)key_b(.*)7001(.+)key_c(.*)key_d.*7002(.*)"
    if not (found := re.fullmatch(pattern, one, re.DOTALL)):
        return None
    start, to_key, to_string, from_string, to_other, from_other, nested, to_end = found.groups()
    without = empty.partition("probe")[2]
    middle = _common_start(to_key, without)
    key, end = to_key.removeprefix(middle), without.removeprefix(middle)
    other_end = to_end.removesuffix(end)
    separator = from_other.removeprefix(other_end).removesuffix(key)
    string_end = from_string.removesuffix(separator + key)
    if not string_end:
        return None
    quote = string_end if f"{string_end}value_c{string_end}" in nested and string_end != '"' else ""
    between = re.search("7002(.*?)probe", two, re.DOTALL)
    tags = Tags(key, (to_string, string_end), (to_other, other_end), separator, quote)
    return CallFormat(start, middle, between[1].removeprefix(other_end) if between else None, end, tags=tags)


def _common_start(first: str, second: str) -> str:
    """It ends inside neither a tag nor a word."""
    return common_start(_UNIT.findall(first), _UNIT.findall(second))


def _without_common_end(text: str, other: str) -> str:
    shared = common_start(_UNIT.findall(text)[::-1], _UNIT.findall(other)[::-1])
    return text[: len(text) - len(shared)]
