"""A loopback server that speaks vLLM's and llama.cpp's protocols from a transformers model, and can misbehave."""

import codecs
import contextlib
import json
import math
import socket
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from ensembles.members import HuggingFaceMember
from ensembles.members.base import Query


class StandIn:
    def __init__(self, model, tokenizer=None, window=256):
        self.member = HuggingFaceMember(model, tokenizer)
        self.member.load()
        self.window = window
        self.delay = 0.0
        self.api_key = None
        self.fault = lambda: None
        """May answer a completion: with (status, body, headers), "drop" to hang up, or a function of the socket."""
        self.weights = "/models/first"
        self.routes = None
        """As llama-server's router, the names of its models."""
        self.last_body = None
        self.completions = self.connections = self.port = 0
        self._tops = {}
        self._sockets = []
        self.start()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def start(self):
        self._server = _Server(("127.0.0.1", self.port), _Handler)
        self._server.stand_in = self
        self.port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()
        for open_socket in self._sockets:
            with contextlib.suppress(OSError):
                open_socket.shutdown(socket.SHUT_RDWR)

    def answer(self, path, body, authorization):
        time.sleep(self.delay)
        if self.api_key and authorization != f"Bearer {self.api_key}":
            return 401, {"error": f"bad credentials: {authorization}"}, {}
        path, _, query = path.partition("?")
        if self.routes and (model := (body or dict(parse_qsl(query))).get("model")) not in self.routes:
            message = f"model '{model}' not found" if model else "model name is missing from the request"
            return 400, {"error": {"message": message}}, {}
        if path == "/v1/models":
            return 200, {"data": [{"id": "served", "root": self.weights}]}, {}
        if path == "/props":
            return 200, {"default_generation_settings": {"n_ctx": self.window}, "model_path": self.weights}, {}
        if path == "/tokenize":
            tokens = self.member.vocabulary.encode_prompt(body.get("prompt") or body["content"], add_start=False)
            return 200, {"tokens": tokens, "max_model_len": self.window}, {}
        self.last_body = body
        self.completions += 1
        return self.fault() or (*{"/v1/completions": self._vllm, "/completion": self._llamacpp}[path](body), {})

    def _vllm(self, body):
        assert (body["model"], body["temperature"], body["repetition_penalty"]) == ("served", 0, 1.0)
        if body["logprobs"] > 20:
            return 400, {"error": {"message": "Requested sample logprobs is greater than max allowed: 20"}}
        if len(body["prompt"]) + body["max_tokens"] > self.window:
            return 400, {"error": {"message": f"This model's maximum context length is {self.window} tokens."}}
        steps = list(self._decode(body["prompt"], body["max_tokens"], body["logprobs"]))
        logprobs = {
            "tokens": [f"token_id:{token}" for token, _ in steps],
            "top_logprobs": [{f"token_id:{token}": logprob for token, logprob in top} for _, top in steps],
        }
        return 200, {"choices": [{"index": 0, "logprobs": logprobs}]}

    def _llamacpp(self, body):
        assert (body["temperature"], body["repeat_penalty"]) == (0, 1.0)
        if len(body["prompt"]) >= self.window:
            return 400, {"error": {"type": "exceed_context_size_error", "n_ctx": self.window}}
        forced = body.get("logit_bias", [[None]])[0][0]
        tokens, shown = [], []
        for token, top in self._decode(body["prompt"], body["n_predict"], body["n_probs"], forced):
            tokens.append(token)
            text = self.member.vocabulary.spell(tokens)
            try:
                whole = codecs.utf_8_decode(text, "strict", False)[1] == len(text)
            except UnicodeDecodeError:
                return 500, {"error": {"message": "Failed to parse input at pos 0", "type": "server_error"}}
            if whole:  # nothing is listed for a step that ends inside a character
                shown.append({"id": token, "top_logprobs": [{"id": t, "logprob": logprob} for t, logprob in top]})
        return 200, {"tokens": tokens, "completion_probabilities": shown}

    def _decode(self, prompt, steps, depth, forced=None):
        tokens, sequence = list(prompt), -threading.get_ident()
        for _ in range(steps):
            while (key := (depth, *tokens)) not in self._tops:
                if prediction := self.member.predict([Query(list(tokens), depth, sequence=sequence, room=steps)])[0]:
                    self._tops[key] = [(t, math.log(p) if p else -9999) for t, p in prediction.tops[0]]
            tokens.append(self._tops[key][0][0] if forced is None else forced)
            yield tokens[-1], self._tops[key]
            if tokens[-1] in self.member.vocabulary.end_tokens:
                break
        self.member.release(sequence)


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):  # clients hang up on purpose here
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.stand_in.connections += 1
        self.server.stand_in._sockets.append(self.connection)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        answer = self.server.stand_in.answer(self.path, body, self.headers.get("Authorization"))
        if answer == "drop" or callable(answer):
            if callable(answer):
                answer(self.connection)
            self.close_connection = True
            return
        status, content, headers = answer
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(data)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST

    def log_message(self, *_):
        pass
