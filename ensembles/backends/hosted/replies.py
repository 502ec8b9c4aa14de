"""Reading a reply, whichever provider's words it is in."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ensembles.backends.calls import Completion
from ensembles.backends.hosted import tools
from ensembles.backends.hosted.errors import cut_off
from ensembles.backends.hosted.request import Feature, Request
from ensembles.errors import InvalidOutputError

LOGPROBS_KEYS = ("logprobs", "round_logprobs")
_REASON_KEYS = ("normalized_finish_reason", "finish_reason", "stop_reason", "stopReason", "done_reason")
_REASONS = {
    "length": {"length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"},
    "content_filter": {"content_filter", "refusal", "safety", "recitation", "prohibited_content", "blocklist"},
    "tool_calls": {"tool_calls", "tool_call", "tool_use"},
}


def finish_reason(details: Mapping[str, Any]) -> str | None:
    """In OpenAI's words, or None if the provider gave none."""
    given = [details.get(key) for key in _REASON_KEYS]
    given += [(details.get("incomplete_details") or {}).get("reason"), details.get("status")]
    words = {word.lower() for word in given if isinstance(word, str)}
    for reason, spellings in _REASONS.items():
        if words & spellings:
            return reason
    return "stop" if words else None


def token_logprobs(details: Mapping[str, Any]) -> tuple[float, ...]:
    match details:
        case {"round_logprobs": rounds}:  # ours, which cover tool calls too
            return tuple(rounds)
        case {"logprobs": {"token_logprobs": list(numbers)}}:
            return tuple(number for number in numbers if number is not None)
        case {"logprobs": {"content": list(entries)} | list(entries)}:
            return tuple(entry["logprob"] for entry in entries)
    return ()


def finished(completion: Completion, request: Request, model: str, *, is_native: bool) -> Completion:
    """Holds a reply to the options that its provider may have ignored. `is_native` is whether it got the schema."""
    options, schema = request.call.options, tools.schema_of(request)
    if completion.finish_reason == "length" and (completion.tool_calls or schema):
        error = cut_off(model)  # wrappers complete half a call leniently, and an agent would run it
        error.usage = completion.usage
        raise error
    if Feature.FORCED_TOOL in request.dropped and tools.must_call(request) and not completion.tool_calls:
        raise InvalidOutputError(f"{model} cannot be made to call a tool, and replied with text.")
    if schema:
        completion = schema.read(completion, is_native=is_native)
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
