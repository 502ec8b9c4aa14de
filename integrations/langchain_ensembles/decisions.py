"""What `ChatPedal` and `PedalChain` take and return."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, HumanMessage, convert_to_messages
from langchain_core.messages.tool import tool_call

from ensembles.adapters.pedal import content, details, is_as_written
from ensembles.backends.calls import Completion
from ensembles.backends.langchain import thinking
from ensembles.backends.langchain.messages import call_chunks
from ensembles.deciding.decision import Decision
from ensembles.errors import InvalidInputError, InvalidToolCallError
from ensembles.reply import Reply
from langchain_ensembles.documents import HISTORY
from langchain_ensembles.translate import as_text, response_metadata, usage_metadata

_ENDING = ("finish_reason", "normalized_finish_reason")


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
    """The winner's own message where it has one, with the decision's details added."""
    original = decision.answer.original
    message = original if isinstance(original, AIMessage) else _message(original)
    metadata = response_metadata({}, _finish_reason(decision), model_name)
    update: dict[str, Any] = {}
    said = [(call["name"], call["args"]) for call in message.tool_calls]
    has_ids = all(call["id"] for call in message.tool_calls)
    if message is original and has_ids and is_as_written(decision, str(message.text), said):
        ending = {key: metadata[key] for key in _ENDING if "finish_reason" not in message.response_metadata}
        metadata = {**ending, **message.response_metadata}
    else:
        calls = decision.tool_calls
        metadata |= {**message.response_metadata, **{key: metadata[key] for key in _ENDING}}
        kept = thinking.thinking_kwargs(message) if message is original else message.additional_kwargs
        update = {
            "content": thinking.content_with_thinking(message, content(decision), {call.id for call in calls}),
            "tool_calls": [tool_call(id=call.id, name=call.name, args=call.arguments) for call in calls],
            "additional_kwargs": kept,
        }
    usage = message.usage_metadata or usage_metadata(_one_call(decision).usage)
    return message.model_copy(
        update={**update, "response_metadata": metadata | details(decision), "usage_metadata": usage}
    )


def _message(original: Any) -> AIMessage:
    """What a message keeps of a local model's reply, or of a chain's object."""
    if not isinstance(original, Reply):
        return AIMessage("", additional_kwargs={} if original is None else {"parsed": original})
    own = original.metadata()
    return AIMessage(
        "",
        additional_kwargs={"reasoning_content": original.reasoning} if original.reasoning else {},
        response_metadata={key: own[key] for key in ("logprobs", "trace") if own.get(key)},
    )


def is_counted(decision: Decision) -> bool:
    """Whether callbacks have already heard of the call whose usage the message reports."""
    return not isinstance(_one_call(decision).original, Reply | None)


def _finish_reason(decision: Decision) -> str:
    if decision.tool_calls:
        return "tool_calls"
    return "stop" if decision.answer.is_whole else str(decision.finish_reason)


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
    """The only one of a stream in which no text is known until a candidate has been chosen."""
    return AIMessageChunk(**{key: value for key, value in message if key != "type"}, chunk_position="last")
