"""Messages, calls and tools as OpenAI, Anthropic, LangChain and LlamaIndex log them, put into OpenAI's shape.

Messages are read as plain JSON values, so no framework is imported.
"""

import json
from typing import Any

from ensembles.chat.messages import Message, read_messages
from ensembles.errors import InvalidInputError
from ensembles.rows.turns import Turn
from ensembles.scoring.values import as_calls, as_value

Json = dict[str, Any]

_ROLES = {
    "human": "user",
    "ai": "assistant",
    "AIMessageChunk": "assistant",
    "model": "assistant",
    "chatbot": "assistant",
    "function": "tool",
}
_LANGCHAIN_TYPES = ("system", "human", "ai", "AIMessageChunk", "tool", "function", "chat")
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning", "cache")
_CALL_TYPES = ("function", "function_call", "tool_call", "tool_use")


def is_conversation(value: Any) -> bool:
    if not isinstance(value, list) or not value:
        return False
    return all(map(_is_message, value))


def turns_of(logged: list[Any]) -> list[Json]:
    """The conversation as OpenAI's chat messages, with each result behind its call."""
    turns: list[Json] = []
    for message in logged:
        for turn in _translated(message):
            if turns and turn.get("tool_calls") and turns[-1]["role"] == "assistant":  # one step, logged in pieces
                turns[-1]["content"] += turn["content"]
                turns[-1]["tool_calls"] += turn["tool_calls"]
            else:
                turns.append(turn)
    calls = [call for turn in turns for call in turn.get("tool_calls", ())]
    for number, call in enumerate(calls):
        call["id"] = call["id"] or f"call{number:05}"
    return [_written(message) for message in read_messages(turns, may_be_empty=True)]


def answer_in(value: Any) -> Any:
    """The answer in a logged call, a list of calls or an assistant's message. Any other value is returned itself."""
    if as_calls(value):
        return value
    calls = [_call(each) for each in (value if isinstance(value, list) else [value])]
    if calls and all(calls):
        return said_in({"content": "", "tool_calls": calls})
    if _is_message(value) and _role(_unwrapped(value)) == "assistant":
        return said_in(turns_of([value])[0])
    return value


def said_in(turn: Json) -> Any:
    """An assistant's turn as an answer: its call, a list of its calls, or else its text."""
    functions = [call.get("function", call) for call in turn.get("tool_calls", ())]
    calls = [{"name": function["name"], "arguments": _arguments(function)} for function in functions]
    if len(calls) == 1:
        return calls[0]
    return calls or turn["content"].strip()


def described(tool: Any) -> Any:
    """The description of a LangChain or LlamaIndex tool object. Anything else is returned itself."""
    if hasattr(tool, "tool_call_schema"):
        schema = tool.tool_call_schema
        parameters = schema if isinstance(schema, dict) else schema.model_json_schema()
        return {"name": tool.name, "description": tool.description, "parameters": parameters}
    metadata = getattr(tool, "metadata", tool)
    return metadata.to_openai_tool() if hasattr(metadata, "to_openai_tool") else tool


def tool_of(tool: Json) -> Json:
    function = tool.get("function", tool)
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise InvalidInputError(f'a tool needs a "name"; got {tool!r:.80}.')
    kept = {key: function[key] for key in ("name", "description", "parameters") if function.get(key) is not None}
    if "input_schema" in function:
        kept["parameters"] = function["input_schema"]
    return {"type": "function", "function": kept}


def _is_message(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    message = _unwrapped(value)
    if message.get("type") in ("function_call", "function_call_output", "reasoning"):
        return True
    has_speaker = isinstance(message.get("role"), str) or message.get("type") in _LANGCHAIN_TYPES
    return has_speaker and bool(message.keys() & {"content", "blocks", "tool_calls", "function_call"})


def _unwrapped(message: Json) -> Json:
    """LangChain's `dumpd` and `messages_to_dict` each put the message in an envelope."""
    match message:
        case {"lc": _, "kwargs": dict() as inner} | {"type": str(), "data": dict() as inner}:
            return inner
    return message


def _role(message: Json) -> str:
    role = str(message.get("role") or message.get("type"))
    return _ROLES.get(role, role)


def _translated(logged: Any) -> list[Json]:
    """Usually one turn. Anthropic puts results in the user's turn, and here each is a turn of its own."""
    if not _is_message(logged):
        raise InvalidInputError(f'a message needs a "role" and a "content"; got {logged!r:.80}.')
    message = _unwrapped(logged)
    match message.get("type"):  # the items of OpenAI's Responses API
        case "reasoning":
            return []
        case "function_call":
            return [{"role": "assistant", "content": [], "tool_calls": [_required_call(message)]}]
        case "function_call_output":
            return [_result(message.get("call_id"), message.get("output"))]
    fields = {**(message.get("additional_kwargs") or {}), **{key: value for key, value in message.items() if value}}
    content = fields.get("blocks") or fields.get("content") or fields.get("refusal")
    role = _role(message)
    if role == "tool":
        return [{**_result(fields.get("tool_call_id"), content), "name": fields.get("name")}]
    blocks = _blocks(content)
    results = [_result(b.get("tool_use_id"), b.get("content")) for b in blocks if _kind(b) == "tool_result"]
    # LangChain and LlamaIndex may hold a call twice: in a list of calls, and among the blocks.
    calls = fields.get("tool_calls") or [block for block in blocks if _kind(block) in _CALL_TYPES]
    if not calls and fields.get("function_call"):
        calls = [fields["function_call"]]
    parts = _parts([block for block in blocks if _kind(block) not in (*_CALL_TYPES, "tool_result")])
    if results and not parts:
        return results
    return [*results, {"role": role, "content": parts, "tool_calls": [_required_call(call) for call in calls]}]


def _result(call_id: Any, content: Any) -> Json:
    blocks = _blocks(content)
    is_data = any(_kind(block) is None for block in blocks)
    text = json.dumps(content, ensure_ascii=False) if is_data else _parts(blocks)
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def _blocks(content: Any) -> list[Json]:
    blocks = content if isinstance(content, list) else [content]
    return [b if isinstance(b, dict) else {"type": "text", "text": str(b)} for b in blocks if b is not None]


def _kind(block: Json) -> Any:
    return block.get("block_type") or block.get("type")


def _parts(blocks: list[Json]) -> list[Json]:
    """Without thoughts. A picture stays, for `read_messages` to refuse."""
    kinds = ["text" if _kind(block) in ("input_text", "output_text") else _kind(block) for block in blocks]
    return [{**block, "type": kind} for block, kind in zip(blocks, kinds, strict=True) if kind not in _THOUGHTS]


def _call(logged: Any) -> Json | None:
    """None unless it has a call's shape and nothing else, since an extracted object can have a name too."""
    match logged:
        case {"function": {"name": str() as name, "arguments": arguments}}:
            pass
        case {"tool_name": str() as name, "tool_kwargs": arguments}:
            pass
        case {"type": "tool_use", "name": str() as name, "input": arguments}:
            pass
        case {"type": kind, "name": str() as name, "arguments": arguments} if kind in _CALL_TYPES:
            pass
        case {"type": "tool_call", "name": str() as name, "args": arguments}:
            pass
        case {"name": str() as name, "args": dict() as arguments, **rest} if rest.keys() <= {"id"}:
            pass
        case {"name": str() as name, "arguments": arguments, **rest} if rest.keys() <= {"id"}:
            pass
        case _:
            return None
    ids = [logged[key] for key in ("call_id", "tool_call_id", "tool_id", "id") if logged.get(key)]
    return {"id": ids[0] if ids else "", "name": name, "arguments": arguments}


def _required_call(logged: Any) -> Json:
    call = _call(logged)
    if call is None:
        raise InvalidInputError(f"a tool call needs a name and arguments; got {logged!r:.80}.")
    return call


def _arguments(function: Json) -> Json:
    arguments = as_value(function["arguments"] or {})
    if not isinstance(arguments, dict):
        raise InvalidInputError(f"the arguments of {function['name']!r} are not a JSON object: {arguments!r:.80}.")
    return arguments


def _written(message: Message) -> Turn:
    turn = Turn(role=message.role, content=message.content)
    if message.role == "tool":
        turn["tool_call_id"] = message.call_id
    if message.tool_calls:
        turn["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)},
            }
            for call in message.tool_calls
        ]
    return turn
