"""A stand-in's whole reply as the events in which its API streams one: text word by word, and arguments in halves."""

import json
import re


def _words(text):
    return re.findall(r"\s*\S+", text or "")


def _halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def _event(data):
    return (f"event: {data['type']}\n" if "type" in data else "") + f"data: {json.dumps(data)}\n\n"


def _openai_chat(reply):
    (choice,) = reply["choices"]

    def chunk(delta, **others):
        choices = [{"index": 0, "delta": delta, "finish_reason": None, **others}]
        return _event({**reply, "object": "chat.completion.chunk", "choices": choices, "usage": None})

    yield chunk({"role": "assistant", "content": ""})
    entries = (choice["logprobs"] or {}).get("content", [])
    for place, word in enumerate(_words(choice["message"]["content"])):
        yield chunk({"content": word}, logprobs={"content": entries[place : place + 1]} if entries else None)
    for call in choice["message"].get("tool_calls", ()):
        first, second = _halves(call["function"]["arguments"])
        yield chunk({"tool_calls": [{**call, "index": 0, "function": {**call["function"], "arguments": first}}]})
        yield chunk({"tool_calls": [{"index": 0, "function": {"arguments": second}}]})
    yield chunk({}, finish_reason=choice["finish_reason"])
    yield _event({**reply, "object": "chat.completion.chunk", "choices": []})
    yield "data: [DONE]\n\n"


def _openai_responses(reply):
    def event(kind, **fields):
        return _event({"type": f"response.{kind}", "sequence_number": 0, **fields})

    yield event("created", response={**reply, "status": "in_progress", "output": [], "usage": None})
    for index, item in enumerate(reply["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        empty = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(item["type"], {"summary": []})
        yield event("output_item.added", output_index=index, item={**item, **empty})
        for part in item.get("content", ()):
            yield event("content_part.added", **at, content_index=0, part={**part, "text": ""})
            for word in _words(part["text"]):
                yield event("output_text.delta", **at, content_index=0, delta=word, logprobs=[])
            yield event("output_text.done", **at, content_index=0, text=part["text"], logprobs=[])
        if "arguments" in item:
            for half in _halves(item["arguments"]):
                yield event("function_call_arguments.delta", **at, delta=half)
            yield event("function_call_arguments.done", **at, name=item["name"], arguments=item["arguments"])
        yield event("output_item.done", output_index=index, item=item)
    yield event(reply["status"], response=reply)


def _anthropic(reply):
    usage = {**reply["usage"], "output_tokens": 0}
    yield _event({"type": "message_start", "message": {**reply, "content": [], "stop_reason": None, "usage": usage}})
    for index, block in enumerate(reply["content"]):
        if block["type"] == "text":
            empty, deltas = {"text": ""}, [{"type": "text_delta", "text": word} for word in _words(block["text"])]
        elif block["type"] == "thinking":
            empty = {"thinking": "", "signature": ""}
            deltas = [{"type": f"{key}_delta", key: block[key]} for key in empty]
        else:
            halves = _halves(json.dumps(block["input"]))
            empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": half} for half in halves]
        yield _event({"type": "content_block_start", "index": index, "content_block": {**block, **empty}})
        yield from (_event({"type": "content_block_delta", "index": index, "delta": delta}) for delta in deltas)
        yield _event({"type": "content_block_stop", "index": index})
    delta = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
    yield _event({"type": "message_delta", "delta": delta, "usage": reply["usage"]})
    yield _event({"type": "message_stop"})


def _gemini(reply):
    (candidate,) = reply["candidates"]
    parts = []
    for part in candidate["content"]["parts"]:
        parts += [{"text": word} for word in _words(part["text"])] if part.keys() == {"text"} else [part]
    for part in parts[:-1]:
        yield _event({"candidates": [{"content": {"role": "model", "parts": [part]}}]})
    yield _event({**reply, "candidates": [{**candidate, "content": {"role": "model", "parts": parts[-1:]}}]})


def _ollama(reply):
    message = reply["message"]
    *first, last = _words(message["content"]) or [""]
    for word in first:
        yield json.dumps({"model": "m", "message": {"role": "assistant", "content": word}, "done": False}) + "\n"
    yield json.dumps({**reply, "message": {**message, "content": last}}) + "\n"


STREAMS = {
    "OpenAIChat": _openai_chat,
    "OpenAIResponses": _openai_responses,
    "Anthropic": _anthropic,
    "Gemini": _gemini,
    "Ollama": _ollama,
}
