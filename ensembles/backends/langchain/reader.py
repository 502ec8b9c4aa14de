"""Reading what any LangChain model returns: text, a message or an object."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, message_chunk_to_message
from langchain_core.outputs import LLMResult
from pydantic_core import to_jsonable_python

from ensembles.backends.calls import Completion
from ensembles.backends.hosted.replies import LOGPROBS_KEYS, finish_reason, token_logprobs
from ensembles.backends.langchain.messages import read_invalid
from ensembles.errors import InvalidToolCallError
from ensembles.reply import Reply, ToolCall, Usage, call_id

M = TypeVar("M", bound=AIMessage)


class ReplyReader(BaseCallbackHandler):
    """Follows one call. A text model or a structured one reports its usage and its details only to callbacks."""

    run_inline = True

    def __init__(self) -> None:
        self.errors: list[Exception] = []
        """Of every model that was tried, even if a fallback then answered."""
        self.output: Any = None
        """The last model's message or text, which for a stream is all its chunks together."""
        self._usage = Usage()
        self._details: dict[str, Any] = {}

    def on_llm_error(self, error: BaseException, **_: Any) -> None:
        if isinstance(error, Exception):
            self.errors.append(error)

    def on_llm_end(self, response: LLMResult, **_: Any) -> None:
        generation = response.generations[0][0]
        message = getattr(generation, "message", None)
        self.output = generation.text if message is None else message_chunk_to_message(message)
        self._details = {**(generation.generation_info or {}), **getattr(message, "response_metadata", {})}
        counts = (response.llm_output or {}).get("token_usage") or {}
        reported = Usage(counts.get("prompt_tokens") or 0, counts.get("completion_tokens") or 0)
        if "pedal" in self._details:  # its sum includes the calls that were heard of before
            self._usage = Usage()
        self._usage += _usage(message) or reported

    def read(self, output: Any, logprobs: Sequence[Any] = ()) -> Completion:
        if isinstance(output, Exception):
            raise output
        if isinstance(output, dict) and output.keys() == {"raw", "parsed", "parsing_error"}:
            parsed = output["raw"] if output["parsed"] is None else output["parsed"]
            return self.read(output["parsing_error"] or parsed)
        details = output.response_metadata if isinstance(output, AIMessage) else self._details
        completion = self._read_message(output) if isinstance(output, AIMessage) else self._read_value(output)
        thinking, reason = "", finish_reason(details)
        if isinstance(output, AIMessage):
            thinking = output.additional_kwargs.get("reasoning_content") or ""
            reason = "content_filter" if _refusal(output) else reason
        return replace(
            completion,
            finish_reason=reason,
            logprobs=token_logprobs({"logprobs": logprobs} if logprobs else details, completion.text, thinking),
            model=details.get("model_name") or details.get("model"),
            provider=details.get("model_provider"),
        )

    def _read_value(self, output: Any) -> Completion:
        if isinstance(output, str):
            return Completion(str(output), self._usage)
        value = to_jsonable_python(output, fallback=lambda one: one.dict() if hasattr(one, "dict") else str(one))
        text = "" if output is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return Completion(text, self._usage, value=value, original=output)

    def _read_message(self, message: AIMessage) -> Completion:
        text, usage = str(message.text) or _refusal(message), _usage(message) or self._usage
        calls = [ToolCall(call_id(one["id"]), one["name"], one["args"]) for one in message.tool_calls]
        if invalid := list(map(read_invalid, message.invalid_tool_calls)):
            raise InvalidToolCallError.of(invalid, Reply(text, "tool_calls", usage, "", calls, 1.0, [], [], None))
        return Completion(text, usage, tool_calls=calls, original=message)


def without_logprobs(message: M) -> M:
    details = {key: value for key, value in message.response_metadata.items() if key not in LOGPROBS_KEYS}
    return message.model_copy(update={"response_metadata": details})


def _refusal(message: AIMessage) -> str:
    parts = [message.additional_kwargs, *(() if isinstance(message.content, str) else message.content)]
    return "".join(part.get("refusal") or "" for part in parts if isinstance(part, dict))


def _usage(message: Any) -> Usage | None:
    """All that it cost, which for a vote is more than its `usage_metadata`."""
    if summed := getattr(message, "response_metadata", {}).get("pedal", {}).get("usage"):
        return Usage(**{name: summed.get(name, 0) for name in vars(Usage())})
    if not (counts := getattr(message, "usage_metadata", None)):
        return None
    details = {**counts.get("input_token_details", {}), **counts.get("output_token_details", {})}

    def total(ending: str) -> int:
        """OpenAI's names start with the service tier, and Anthropic's give writes by how long they last."""
        return sum(count or 0 for name, count in details.items() if name.endswith(ending))

    written = total("cache_creation") or total("_input_tokens")
    return Usage(counts["input_tokens"], counts["output_tokens"], total("cache_read"), written, total("reasoning"))
