"""Messages, calls and tools as OpenAI, Anthropic, LangChain and LlamaIndex log them, put into OpenAI's shape.

Messages are read as plain JSON values, so no framework is imported.
"""

import json
import re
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
_CALL_TYPES = ("function", "function_call", "custom_tool_call", "tool_call", "tool_use")
_TEXT_TYPES = ("text", "input_text", "output_text", "refusal")
_CALL_ITEMS, _RESULT_ITEMS = ("function_call", "custom_tool_call"), ("function_call_output", "custom_tool_call_output")
# Thoughts, and the tools that a provider runs itself while it writes one reply.
_UNSAID = re.compile(
    r"(redacted_)?thinking|reasoning|cache|compaction|(server|mcp)_tool_\w+|\w+_tool_result|mcp_(call|list_tools)"
    r"|(web_search|file_search|code_interpreter|tool_search)_call|tool_search_output"
)


def is_conversation(value: Any) -> bool:
    if not isinstance(value, list) or not value:
        return False
    return all(map(_is_message, value))


def turns_of(logged: list[Any]) -> list[Turn]:
    """The conversation as OpenAI's chat messages, with each result behind its call."""
    turns: list[Json] = []
    for message in logged:
        for turn in _translated(message):
            if turns and turn.get("tool_calls") and turns[-1]["role"] == "assistant":  # one step, logged in pieces
                turns[-1]["content"] += turn["content"]
                turns[-1]["tool_calls"] += turn["tool_calls"]
                turns[-1]["is_label"] = turn["is_label"]
            else:
                turns.append(turn)
    calls = [call for turn in turns for call in turn.get("tool_calls", ())]
    for number, call in enumerate(calls):
        call["id"] = call["id"] or f"call{number:05}"
    written = [_written(message) for message in read_messages(turns, may_be_empty=True)]
    are_labels = (turn["is_label"] for turn in turns if turn["role"] == "assistant")
    for turn in written:
        turn.is_label = turn["role"] == "assistant" and next(are_labels)
    return written


def answer_in(value: Any) -> Any:
    """The answer in a logged call, message or response, or in a list of their parts. Otherwise the value itself."""
    if as_calls(value):
        return value
    match value:
        case {"object": "response", "output": list() as parts}:
            pass
        case {"object": "chat.completion", "choices": [{"message": message}, *_]}:
            parts = [message]
        case list():
            parts = value
        case _:
            parts = [] if _is_unsaid(value) else [value]
    if (calls := list(map(_call, parts))) and all(calls):
        return said_in({"content": "", "tool_calls": calls})
    if isinstance(value, list) and value and all(map(_is_block, value)):  # Anthropic's content
        parts = [{"role": "assistant", "content": value}]
    if not (parts and all(map(_is_message, parts))):
        return value
    turns = [turn for part in parts for turn in _translated(part)]
    if any(turn["role"] != "assistant" for turn in turns):
        return value
    # Both makers' SDKs join the pieces of a reply with nothing between them.
    final = [turn for turn in turns if turn["is_label"]] or turns
    texts = [turns_of([{"role": "assistant", "content": [part]}])[0]["content"] for t in final for part in t["content"]]
    return said_in({"content": "".join(texts), "tool_calls": [call for turn in turns for call in turn["tool_calls"]]})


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


def is_built_in(tool: Json) -> bool:
    """Whether it is one of the provider's own, such as `{"type": "web_search"}`, which no model here could call."""
    return tool.get("type") not in (None, "function", "custom") and "input_schema" not in tool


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
    if message.get("type") in (*_CALL_ITEMS, *_RESULT_ITEMS) or _is_unsaid(message):
        return True
    has_speaker = isinstance(message.get("role"), str) or message.get("type") in _LANGCHAIN_TYPES
    return has_speaker and bool(message.keys() & {"content", "blocks", "tool_calls", "function_call"})


def _is_block(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    is_text = _kind(value) in _TEXT_TYPES and bool(value.keys() & {"text", "refusal"})
    return is_text or _is_unsaid(value) or (_kind(value) in _CALL_TYPES and _call(value) is not None)


def _is_unsaid(block: Json) -> bool:
    return bool(_UNSAID.fullmatch(str(_kind(block))))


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
    if _is_unsaid(message):
        return []
    if message.get("type") in _CALL_ITEMS:  # the items of OpenAI's Responses API
        return [{"role": "assistant", "content": [], "tool_calls": [_required_call(message)], "is_label": True}]
    if message.get("type") in _RESULT_ITEMS:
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
    # OpenAI's marks for a turn that must not be learned, and for remarks on the way to the answer.
    is_label = message.get("weight") not in (0, "0") and message.get("phase") != "commentary"
    return [
        *results,
        {"role": role, "content": parts, "tool_calls": list(map(_required_call, calls)), "is_label": is_label},
    ]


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
    parts: list[Json] = [
        {"type": "text", "text": block.get("text", block.get("refusal"))}
        if _kind(block) in _TEXT_TYPES
        else {**block, "type": _kind(block)}
        for block in blocks
        if not _is_unsaid(block)
    ]
    if any(block.get("citations") for block in blocks) and all(isinstance(part.get("text"), str) for part in parts):
        return [{"type": "text", "text": "".join(part["text"] for part in parts)}]  # a citation splits its sentence
    return parts


def _call(logged: Any) -> Json | None:
    """None unless it has a call's shape and nothing else, since an extracted object can have a name too."""
    match logged:
        case {"function": {"name": str() as name, "arguments": arguments}}:
            pass
        case {"tool_name": str() as name, "tool_kwargs": arguments}:
            pass
        case {"type": "tool_use", "name": str() as name, "input": arguments}:
            pass
        case {"type": "custom_tool_call", "name": str() as name, "input": str() as text}:
            arguments = {"input": text}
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
