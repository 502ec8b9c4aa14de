"""Loopback stand-ins for five hosted APIs. Each writes a `Said` in its own shape, and reads what it was `Sent`."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.provider_streams import STREAMS

THOUGHT, SIGNATURE = "I should look it up.", "c2lnbmVk"
INPUT_TOKENS, OUTPUT_TOKENS = 9, 4
LOGPROBS = (-0.25, -0.5)


@dataclass
class Said:
    text: str = ""
    call: tuple[str, dict] | None = None
    thinks: bool = False
    is_cut_off: bool = False
    changes: dict = field(default_factory=dict)
    """To the top of the reply, in the API's own shape."""


@dataclass
class Failure:
    message: str
    status: int = 400
    headers: dict = field(default_factory=dict)


@dataclass
class Sent:
    temperature: float | None
    max_tokens: int | None
    seed: int | None
    schema: dict | None
    """The one that the API enforces."""
    tools: dict
    """Each one's parameters, by name."""
    forces_a_tool: bool
    logprobs: bool
    history: str


def _logprobs():
    return [{"token": "x", "logprob": one, "bytes": [120], "top_logprobs": []} for one in LOGPROBS]


def _enforced(form):
    return form["schema"] if form.get("strict") else None


class OpenAIChat:
    overflow = "This model's maximum context length is 128000 tokens. However, your messages resulted in 130000 tokens."

    def read(self, body):
        return Sent(
            body.get("temperature"),
            body.get("max_completion_tokens", body.get("max_tokens")),
            body.get("seed"),
            _enforced(body.get("response_format", {}).get("json_schema", {})),
            {tool["function"]["name"]: tool["function"]["parameters"] for tool in body.get("tools") or ()},
            body.get("tool_choice") not in (None, "auto"),
            bool(body.get("logprobs")),
            json.dumps(body["messages"]),
        )

    def write(self, said, sent):
        message, reason = {"role": "assistant", "content": said.text}, "stop"
        if said.call:
            function, reason = {"name": said.call[0], "arguments": json.dumps(said.call[1])}, "tool_calls"
            message["tool_calls"] = [{"id": "call_1", "type": "function", "function": function}]
        choice = {"index": 0, "message": message, "finish_reason": "length" if said.is_cut_off else reason}
        choice["logprobs"] = {"content": _logprobs()} if sent.logprobs else None
        usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS, "total_tokens": 13}
        return {"id": "1", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice], "usage": usage}

    def error(self, failure):
        return {"error": {"message": failure.message, "type": "invalid_request_error", "param": None, "code": None}}


class OpenAIResponses(OpenAIChat):
    overflow = "Your input exceeds the context window of this model. Please adjust your input and try again."

    def read(self, body):
        return Sent(
            body.get("temperature"),
            body.get("max_output_tokens"),
            None,
            _enforced(body.get("text", {}).get("format", {})),
            {tool["name"]: tool["parameters"] for tool in body.get("tools") or () if "parameters" in tool},
            body.get("tool_choice") not in (None, "auto"),
            "message.output_text.logprobs" in (body.get("include") or ()),
            json.dumps(body["input"]),
        )

    def write(self, said, sent):
        status, output = "incomplete" if said.is_cut_off else "completed", []
        if said.thinks:
            summary = [{"type": "summary_text", "text": THOUGHT}]
            output.append({"id": "rs_1", "type": "reasoning", "summary": summary, "encrypted_content": SIGNATURE})
        if said.call:
            call = {"call_id": "call_1", "name": said.call[0], "arguments": json.dumps(said.call[1])}
            output.append({"id": "fc_1", "type": "function_call", "status": status, **call})
        else:
            content = [{"type": "output_text", "text": said.text, "annotations": []}]
            content[0]["logprobs"] = _logprobs() if sent.logprobs else []
            output.append({"id": "msg_1", "type": "message", "role": "assistant", "status": status, "content": content})
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": 13}
        usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
        return {
            "id": "resp_1",
            "object": "response",
            "created_at": 1,
            "model": "m",
            "status": status,
            "output": output,
            "usage": usage,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "incomplete_details": {"reason": "max_output_tokens"} if said.is_cut_off else None,
        }


class Anthropic:
    overflow = "prompt is too long: 210000 tokens > 200000 maximum"

    def read(self, body):
        return Sent(
            body.get("temperature"),
            body["max_tokens"],
            None,
            body.get("output_config", {}).get("format", {}).get("schema"),
            {tool["name"]: tool.get("input_schema") for tool in body.get("tools") or ()},
            body.get("tool_choice", {}).get("type") in ("any", "tool"),
            False,
            json.dumps([body.get("system"), body["messages"]]),
        )

    def write(self, said, sent):
        blocks = [{"type": "thinking", "thinking": THOUGHT, "signature": SIGNATURE}] if said.thinks else []
        if said.call:
            blocks.append({"type": "tool_use", "id": "call_1", "name": said.call[0], "input": said.call[1]})
        else:
            blocks.append({"type": "text", "text": said.text})
        reason = "max_tokens" if said.is_cut_off else "tool_use" if said.call else "end_turn"
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
        message = {"id": "1", "type": "message", "role": "assistant", "model": "m"}
        return {**message, "content": blocks, "stop_reason": reason, "usage": usage}

    def error(self, failure):
        return {"type": "error", "error": {"type": "invalid_request_error", "message": failure.message}}


class Gemini:
    overflow = "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."

    def read(self, body):
        config = body.get("generationConfig", {})
        functions = [function for tool in body.get("tools", ()) for function in tool.get("functionDeclarations", ())]
        return Sent(
            config.get("temperature"),
            config.get("maxOutputTokens"),
            config.get("seed"),
            config.get("responseJsonSchema"),
            {one["name"]: next(one[key] for key in one if key.startswith("parameters")) for one in functions},
            body.get("toolConfig", {}).get("functionCallingConfig", {}).get("mode") == "ANY",
            False,
            json.dumps([body.get("systemInstruction"), body["contents"]]),
        )

    def write(self, said, sent):
        part = {"functionCall": {"name": said.call[0], "args": said.call[1]}} if said.call else {"text": said.text}
        parts = [{"text": THOUGHT, "thought": True}, {**part, "thoughtSignature": SIGNATURE}] if said.thinks else [part]
        reason = "MAX_TOKENS" if said.is_cut_off else "STOP"
        usage = {"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": OUTPUT_TOKENS, "totalTokenCount": 13}
        return {
            "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": reason}],
            "usageMetadata": usage,
            "modelVersion": "m",
        }

    def error(self, failure):
        status = "RESOURCE_EXHAUSTED" if failure.status == 429 else "INVALID_ARGUMENT"
        return {"error": {"code": failure.status, "message": failure.message, "status": status}}


class Ollama:
    overflow = "the input length exceeds the context length"

    def read(self, body):
        options = body.get("options") or {}
        return Sent(
            options.get("temperature"),
            options.get("num_predict"),
            options.get("seed"),
            body.get("format"),
            {tool["function"]["name"]: tool["function"]["parameters"] for tool in body.get("tools") or ()},
            False,
            bool(body.get("logprobs")),
            json.dumps(body["messages"]),
        )

    def write(self, said, sent):
        message = {"role": "assistant", "content": said.text, "thinking": THOUGHT if said.thinks else None}
        if said.call:
            message["tool_calls"] = [{"function": {"name": said.call[0], "arguments": said.call[1]}}]
        return {
            "model": "m",
            "message": message,
            "done": True,
            "done_reason": "length" if said.is_cut_off else "stop",
            "prompt_eval_count": INPUT_TOKENS,
            "eval_count": OUTPUT_TOKENS,
            "logprobs": _logprobs() if sent.logprobs else None,
        }

    def error(self, failure):
        return {"error": failure.message}


class Provider(ThreadingHTTPServer):
    """`answer` takes a `Sent`, and returns a `Said` or a `Failure`."""

    request_queue_size = 128

    def __init__(self, api):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.api, self.url = api, f"http://127.0.0.1:{self.server_port}"
        self.reset()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def reset(self):
        self.bodies, self.requests, self.answer = [], [], lambda sent: Said("Oslo")

    def says(self, *replies):
        """In turn, and then the last one for good."""
        left = list(replies)
        self.answer = lambda sent: left.pop(0) if len(left) > 1 else left[0]

    def sent(self, name):
        return [getattr(request, name) for request in self.requests]

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        api = self.server.api
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        sent = api.read(body)
        self.server.bodies.append(body)
        self.server.requests.append(sent)
        reply = self.server.answer(sent)
        if isinstance(reply, Failure):
            self._send(reply.status, api.error(reply), reply.headers)
        elif body.get("stream") or "streamGenerateContent" in self.path:
            events = STREAMS[type(api).__name__](api.write(reply, sent) | reply.changes)
            self._send(200, "".join(events), {"Content-Type": "text/event-stream"})
        else:
            self._send(200, api.write(reply, sent) | reply.changes, {})

    def _send(self, status, body, headers):
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
