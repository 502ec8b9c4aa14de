"""A member on llama.cpp's `llama-server`."""

import itertools
import re
from pathlib import PureWindowsPath
from typing import Any
from urllib.parse import urlencode

from ensembles.errors import ContextOverflowError, InvalidInputError
from ensembles.members.base import Prediction, Query
from ensembles.members.servers.request import Refusal, Request
from ensembles.members.servers.server import PROBE, Served, ServerMember, read_top
from ensembles.members.tokens.vocabulary import ends_inside_character

# The server's own defaults may be anything, so every field that could bend the greedy path is set.
_GREEDY = {
    "temperature": 0,
    "samplers": ["temperature"],
    "repeat_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "mirostat": 0,
    "post_sampling_probs": False,
    "stop": [],
}
# These come with status 500. Builds differ in how they say that the text that they generated is not UTF-8.
_NOT_UTF8 = ("Failed to parse input", "output that does not match the expected")
_CROWDED = "Context size has been exceeded"
SAMPLING_DEPTH = 100  # each listed token costs about 80 bytes a step


class LlamaCppMember(ServerMember):
    """A model on llama.cpp's `llama-server`.

    Args:
        url: The server's address, such as "http://127.0.0.1:8080".
        tokenizer: The hub id or folder of the model's tokenizer. It is checked against the server's.
        api_key: By default `LLAMA_API_KEY`, or the variable that `api_key_env` names. It is never saved.
        model: Which model to use, if the server is in router mode.
        run_ahead: The most greedy steps to fetch in one request, 8 by default.
        connections: How many requests are sent at once, 16 by default.
        timeout: Seconds for one HTTP exchange, 120 by default.
        retry_for: Seconds within which a failed exchange is retried, 30 by default.
        template_options: Variables for the chat template, such as `{"enable_thinking": False}`.
    """

    kind = "llamacpp"
    default_key_variable = "LLAMA_API_KEY"

    def _handshake(self, request: Request) -> Served:
        try:
            tokens = request.send("/tokenize", {"content": PROBE, "add_special": False, **self._route})["tokens"]
        except Refusal as refusal:
            if "model name is missing" not in str(refusal):
                raise
            raise InvalidInputError(
                f"The server at {self.url} is a router. Name one of its models: model=..."
            ) from None
        props = request.send(f"/props?{urlencode(self._route)}".removesuffix("?"))
        file = PureWindowsPath(props.get("model_path", "")).name  # replicas may keep it in different folders
        return Served(tokens, int(props["default_generation_settings"]["n_ctx"]), file, self._options.model)

    @property
    def _route(self) -> dict[str, str]:
        return {"model": self._options.model} if self._options.model else {}

    def _ask(self, query: Query, steps: int) -> Prediction:
        """By default the slots share one window, and all fail when they overfill it. Nothing else tells of that."""
        try:
            return super()._ask(query, steps)
        except Refusal as refusal:
            if _CROWDED not in str(refusal):
                raise
        self._pool.budget = self.window
        return super()._ask(query, steps)

    def _complete(self, request: Request, served: Served, query: Query, steps: int) -> Prediction:
        shown = self._run_ahead(request, query, steps)
        path = [step["id"] for step in shown]
        if not shown:
            # Forcing a whole character always brings probabilities. They are taken before the bias applies.
            letter = self.vocabulary.encode_literal("a")[0]
            reply = self._completion(request, query, n_predict=1, logit_bias=[[letter, 1000]])
            shown = [reply["completion_probabilities"][0]]
        return Prediction([read_top((e["id"], e["logprob"]) for e in step["top_logprobs"]) for step in shown], path)

    def _run_ahead(self, request: Request, query: Query, steps: int) -> list[Any]:
        """The greedy steps up to the first that ends inside a character, which the server leaves out."""
        if ends_inside_character(self.vocabulary.spell(query.tokens[-3:])):
            return []  # the reply would begin with the rest of that character
        try:
            reply = self._completion(request, query, n_predict=steps)
        except Refusal as refusal:
            if any(words in str(refusal) for words in _NOT_UTF8):
                return []
            raise
        pairs = zip(reply["tokens"], reply.get("completion_probabilities") or (), strict=False)
        aligned = itertools.takewhile(lambda pair: pair[0] == pair[1]["id"] and pair[1]["top_logprobs"], pairs)
        return [step for _, step in aligned]

    def _completion(self, request: Request, query: Query, **fields: Any) -> Any:
        depth = min(query.depth, SAMPLING_DEPTH) if query.wants_logits else query.depth
        body = {"prompt": query.tokens, "n_probs": depth, "return_tokens": True, "cache_prompt": True}
        # Once our own requests take turns, a full cache is the work of other clients, and worth a retry.
        final = _NOT_UTF8 if self._pool.budget else (*_NOT_UTF8, _CROWDED)
        try:
            return request.send("/completion", {**body, **self._route, **_GREEDY, **fields}, final=final)
        except Refusal as refusal:
            if "exceed_context_size_error" not in str(refusal):
                raise
            window = re.search(r'"n_ctx":\s*(\d+)', str(refusal))
            raise ContextOverflowError.of(self.name, len(query.tokens), window[1] if window else "fewer") from None
