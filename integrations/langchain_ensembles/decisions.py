"""What `ChatPedal` and `PedalChain` take and return."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, HumanMessage, convert_to_messages

from ensembles.adapters.pedal import content, details
from ensembles.backends.calls import Completion
from ensembles.backends.langchain import thinking
from ensembles.backends.langchain.messages import call_chunks
from ensembles.deciding.decision import Decision
from ensembles.errors import InvalidInputError, InvalidToolCallError
from ensembles.reply import Reply
from langchain_ensembles.documents import HISTORY
from langchain_ensembles.translate import as_text, response_metadata, usage_metadata


def read_input(input: Mapping[str, Any], question_key: str = "question") -> tuple[list[BaseMessage], dict[str, Any]]:
    """The conversation, which ends in the question if there is one, and the prompt's other variables."""
    variables = dict(input)
    turns = [turn for key in HISTORY for turn in _turns(variables, key)]
    if key := next((key for key in (question_key, "question", "input") if key in variables), None):
        if not isinstance(question := as_text(variables.pop(key)), str) or not question.strip():
            raise InvalidInputError('The question is empty. Pass a string, or a dict with text under "question".')
        turns.append(HumanMessage(question))
    return convert_to_messages(turns), variables


def _turns(variables: dict[str, Any], key: str) -> Sequence[Any]:
    """Takes messages out of `variables`. History that is already text stays, as a variable like any other."""
    return [] if isinstance(variables.get(key, ""), str) else variables.pop(key) or []


def decided(decision: Decision, model_name: str) -> AIMessage:
    original, calls = decision.answer.original, decision.tool_calls
    body: Any = content(decision)
    own: dict[str, Any] = {}
    extras: dict[str, Any] = {}
    if isinstance(original, Reply):
        own = original.metadata()
        extras = {"reasoning_content": original.reasoning} if original.reasoning else {}
    elif isinstance(original, AIMessage):
        own, extras = original.response_metadata, thinking.thinking_kwargs(original)
        body = thinking.content_with_thinking(original, body, {call.id for call in calls})
    elif original is not None:
        extras = {"parsed": original}
    kept = {key: own[key] for key in ("logprobs", "trace", thinking.AUTHOR) if own.get(key)}
    metadata = response_metadata(kept | details(decision), _finish_reason(decision), model_name)
    reported = _one_call(decision)
    if not isinstance(reported.original, Reply | None):
        # Callbacks have already heard of that call. LangChain's counter skips a message that names no model.
        del metadata["model_name"]
    return AIMessage(
        body,
        tool_calls=[{"id": call.id, "name": call.name, "args": call.arguments} for call in calls],
        additional_kwargs=extras,
        response_metadata=metadata,
        usage_metadata=usage_metadata(reported.usage),
    )


def _finish_reason(decision: Decision) -> str:
    if decision.tool_calls:
        return "tool_calls"
    return decision.finish_reason if decision.finish_reason in ("length", "content_filter") else "stop"


def _one_call(decision: Decision) -> Completion:
    """LangChain takes a message's usage for the length of the conversation, so it must not be the sum."""
    is_written_by_a_model = decision.answer.usage.total_tokens > 0
    return decision.answer if is_written_by_a_model else decision.longest_reply or decision.answer


def refused(error: InvalidToolCallError, model_name: str) -> AIMessage:
    """No candidate was valid."""
    reply = error.reply
    chunk = AIMessageChunk(content="", tool_call_chunks=call_chunks([], error.invalid_calls))
    return AIMessage(
        reply.text,
        invalid_tool_calls=chunk.invalid_tool_calls,
        response_metadata=response_metadata({"confidence": 0.0}, "tool_calls", model_name),
        usage_metadata=usage_metadata(reply.usage),
    )


def as_chunk(message: AIMessage) -> AIMessageChunk:
    """The only one of a stream: no text is known until a candidate has been chosen."""
    return AIMessageChunk(**{key: value for key, value in message if key != "type"}, chunk_position="last")
