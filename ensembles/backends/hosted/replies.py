"""Reading what providers say about a reply, each in its own words."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ensembles.backends.calls import Completion
from ensembles.backends.hosted import tools
from ensembles.backends.hosted.errors import unfinished
from ensembles.backends.hosted.request import Feature, Request
from ensembles.backends.hosted.schemas import Form
from ensembles.chat.output import END_THINK, THINK
from ensembles.errors import InvalidOutputError

LOGPROBS_KEYS = ("logprobs", "round_logprobs")
_REASON_KEYS = ("normalized_finish_reason", "finish_reason", "stop_reason", "stopReason", "done_reason")
_REASONS = {
    "length": "length|model_length|max_(output_)?tokens|(model_)?context_(window_)?exceeded",
    "content_filter": "content_filter(ed)?|refusal|safety|recitation|prohibited_content|blocklist|guardrail_intervened",
    "tool_calls": "tool_calls?|tool_use|function_call",
    "stop": "stop(ped|_sequence|_criteria_met)?|end(_turn|oftext)?|eos(_token)?|completed?|finish(ed)?|succe(ss|eded)",
}


def finish_reason(details: Mapping[str, Any]) -> str | None:
    """In OpenAI's words, or None if the provider gave none. One that is not known to mean an end is "incomplete"."""
    given = [details.get(key) for key in _REASON_KEYS]
    given += [(details.get("incomplete_details") or {}).get("reason"), details.get("status")]
    words = sorted((word.lower() for word in given if word and isinstance(word, str)), key=lambda word: word == "other")
    if not words:
        return None
    # The first decides, since vLLM's `stop_reason` is the stop string. A stream that ends twice says its word twice.
    known = (reason for reason, spellings in _REASONS.items() if re.fullmatch(f"({spellings})+", words[0]))
    return next(known, "incomplete")


def output_parts(response: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The texts and refusals in a reply of OpenAI's Responses API."""
    items = [item for item in response.get("output") or () if isinstance(item, dict) and item.get("type") == "message"]
    return [part for item in items for part in item.get("content") or ()]


def without_thinking(text: str) -> str:
    """A server with no parser for it leaves the thinking in the text. Its template may have opened the thought."""
    if text.lstrip().startswith(THINK):
        return text.partition(END_THINK)[2].lstrip()
    thought, end, answer = text.partition(f"\n{END_THINK}\n")
    return answer.lstrip() if end and THINK not in thought else text


def token_logprobs(details: Mapping[str, Any], text: str = "", thinking: str = "") -> tuple[float, ...]:
    """Those of the answer `text` and of any calls after it. Some servers send those of the thinking first."""
    match details:
        case {"round_logprobs": rounds}:  # ours, which cover tool calls too
            return tuple(rounds)
        case {"logprobs": {"token_logprobs": list(numbers)}}:
            return tuple(number for number in numbers if number is not None)
        case {"logprobs": {"content": list(entries)} | list(entries)}:
            return tuple(entry["logprob"] for entry in _answering(entries, without_thinking(text), thinking))
    return ()


def _answering(entries: Sequence[Mapping[str, Any]], text: str, thinking: str) -> Sequence[Mapping[str, Any]]:
    if "".join(str(entry.get("token")) for entry in entries).strip() == text.strip():
        return entries
    tokens = [bytes(entry.get("bytes") or str(entry.get("token", "")).encode(errors="replace")) for entry in entries]
    answer, *marks = (one.strip().encode(errors="replace") for one in (text, END_THINK, thinking))
    whole = b"".join(tokens)
    start = next((whole.find(mark) + len(mark) for mark in marks if mark and mark in whole and mark not in answer), 0)
    start = max(start, whole.rfind(answer)) if answer else start
    return [entry for entry, end in zip(entries, itertools.accumulate(map(len, tokens)), strict=True) if end > start]


def finished(completion: Completion, request: Request, model: str, form: Form) -> Completion:
    """Holds a reply to the options that its provider may have ignored. `form` is how it was given any schema."""
    options, schema = request.call.options, tools.schema_of(request)
    if not completion.is_whole and (completion.tool_calls or schema):
        raise unfinished(model, completion)  # wrappers complete half a call leniently, and an agent would run it
    if Feature.FORCED_TOOL in request.dropped and tools.must_call(request) and not completion.tool_calls:
        error = InvalidOutputError(f"{model} cannot be made to call a tool, and replied with text.")
        error.usage, error.original = completion.usage, completion.original
        raise error
    completion = replace(completion, text=without_thinking(completion.text))
    if schema:
        completion = schema.read(completion, form, has_tools=bool(options.get("tools")))
    elif not completion.tool_calls and completion.value is None:
        completion = _stopped(completion, options.get("stop") or ())
    if options.get("parallel_tool_calls") is False:
        completion = replace(completion, tool_calls=completion.tool_calls[:1])
    return completion


def _stopped(completion: Completion, stops: Any) -> Completion:
    for stop in [stops] if isinstance(stops, str) else stops:
        if stop in completion.text:
            completion = replace(completion, text=completion.text.partition(stop)[0], finish_reason="stop")
    return completion
