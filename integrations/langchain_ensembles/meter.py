"""Reading what any LangChain model returns: text, a message or an object."""

import json
from collections.abc import Mapping
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.outputs import LLMResult
from pydantic_core import to_jsonable_python

from ensembles.adapters import foreign
from ensembles.adapters.foreign import Answering
from ensembles.errors import InvalidToolCallError
from ensembles.pedal.calls import Completion
from ensembles.reply import Reply, ToolCall, Usage, call_id
from langchain_ensembles.translate import read_invalid


class Meter(BaseCallbackHandler):
    """Follows one call. A text model or a structured one reports its usage only to callbacks."""

    run_inline = True

    def __init__(self, options: Mapping[str, Any], answering: Answering | None) -> None:
        self._options, self._answering = options, answering
        self._usage = Usage()
        self._finish_reason: str | None = None

    def on_llm_end(self, response: LLMResult, **_: Any) -> None:
        generation = response.generations[0][0]
        self._finish_reason = (generation.generation_info or {}).get("finish_reason")
        counts = (response.llm_output or {}).get("token_usage") or {}
        reported = Usage(counts.get("prompt_tokens") or 0, counts.get("completion_tokens") or 0)
        self._usage += _usage(getattr(generation, "message", None)) or reported

    def result(self, output: Any) -> Completion | Exception:
        if isinstance(output, Exception):
            return output
        if isinstance(output, dict) and output.keys() == {"raw", "parsed", "parsing_error"}:
            return self.result(
                output["parsing_error"] or (output["raw"] if output["parsed"] is None else output["parsed"])
            )
        completion = self._read_message(output) if isinstance(output, AIMessage) else self._read_value(output)
        if isinstance(completion, Exception):
            return completion
        return foreign.finished(completion, self._options, self._answering)

    def _read_value(self, output: Any) -> Completion:
        if isinstance(output, str):
            return Completion(str(output), self._usage, self._finish_reason)
        value = to_jsonable_python(output, fallback=lambda one: one.dict() if hasattr(one, "dict") else str(one))
        text = "" if output is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return Completion(text, self._usage, self._finish_reason, value=value, original=output)

    def _read_message(self, message: AIMessage) -> Completion | Exception:
        text, usage = str(message.text), _usage(message) or self._usage
        calls = [ToolCall(call_id(one["id"]), one["name"], one["args"]) for one in message.tool_calls]
        if invalid := list(map(read_invalid, message.invalid_tool_calls)):
            return InvalidToolCallError.of(invalid, Reply(text, "tool_calls", usage, "", calls, 1.0, [], [], None))
        return Completion(text, usage, message.response_metadata.get("finish_reason"), calls, original=message)


def _usage(message: Any) -> Usage | None:
    counts = getattr(message, "usage_metadata", None)
    return Usage(counts["input_tokens"], counts["output_tokens"]) if counts else None
