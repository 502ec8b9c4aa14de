"""A member on vLLM's OpenAI-compatible server."""

import re
from pathlib import PurePosixPath

from pydantic import Field

from ensembles.errors import ContextOverflowError, InvalidInputError
from ensembles.members.base import Prediction, Query
from ensembles.members.servers.request import Refusal, Request
from ensembles.members.servers.server import PROBE, Served, ServerMember, ServerOptions, read_top

# vLLM takes its defaults from the model's generation config, so every field that could bend the greedy path is set.
_GREEDY = {
    "temperature": 0,
    "top_p": 1.0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}


class VLLMOptions(ServerOptions):
    max_logprobs: int = Field(20, ge=1)


class VLLMMember(ServerMember):
    """A model on a vLLM server.

    Args:
        url: The server's address, such as "http://127.0.0.1:8000".
        tokenizer: The hub id or folder of the model's tokenizer. It is checked against the server's.
        api_key: By default `VLLM_API_KEY`, or the variable that `api_key_env` names. It is never saved.
        model: Which of the server's models to use. By default its first.
        run_ahead: The most greedy steps to fetch in one request, 8 by default.
        connections: How many requests are sent at once, 16 by default.
        timeout: Seconds for one HTTP exchange, 120 by default.
        retry_for: Seconds within which a failed exchange is retried, 30 by default.
        max_logprobs: The server's `--max-logprobs`, 20 by default.
        template_options: Variables for the chat template, such as `{"enable_thinking": False}`.
    """

    kind = "vllm"
    default_key_variable = "VLLM_API_KEY"
    options_type = VLLMOptions
    _options: VLLMOptions

    def check(self, top_k: int, softmax_temperature: float) -> None:
        super().check(top_k, softmax_temperature)
        if top_k > self._options.max_logprobs:
            raise InvalidInputError(
                f"top_k={top_k} is more than the {self._options.max_logprobs} that {self.name} returns. "
                "Lower it, or raise both the server's --max-logprobs and this member's max_logprobs."
            )

    def _handshake(self, request: Request) -> Served:
        listed = request.send("/v1/models")["data"]
        model = self._options.model or listed[0]["id"]
        root = next((entry.get("root") for entry in listed if entry["id"] == model), None) or model
        reply = request.send("/tokenize", {"model": model, "prompt": PROBE, "add_special_tokens": False})
        return Served(reply["tokens"], int(reply["max_model_len"]), PurePosixPath(root).name, model)

    def _complete(self, request: Request, served: Served, query: Query, steps: int) -> Prediction:
        body = {
            "model": served.model,
            "prompt": query.tokens,
            "max_tokens": steps,
            "logprobs": min(query.depth, self._options.max_logprobs),
            "return_tokens_as_token_ids": True,
        }
        try:
            logprobs = request.send("/v1/completions", {**body, **_GREEDY})["choices"][0]["logprobs"]
        except Refusal as refusal:
            if refusal.status != 400 or not re.search("(context|model) length", str(refusal)):
                raise
            stated = re.search(r"length (?:is |of )(?:only )?(\d+)", str(refusal))
            window = stated[1] if stated else served.window
            raise ContextOverflowError.of(self.name, len(query.tokens), window) from None
        tops = [read_top((_id(token), logprob) for token, logprob in step.items()) for step in logprobs["top_logprobs"]]
        if not tops:
            raise ValueError("no steps")
        return Prediction(tops, [_id(token) for token in logprobs["tokens"]])


def _id(token: str) -> int:
    if not token.startswith("token_id:"):
        raise ValueError("tokens are not given by id")
    return int(token.removeprefix("token_id:"))
