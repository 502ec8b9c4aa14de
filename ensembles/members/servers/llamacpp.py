"""A member on llama.cpp's `llama-server`."""

import itertools
import re
from typing import Any

from ensembles.errors import ContextOverflowError
from ensembles.members.base import Prediction, Query
from ensembles.members.servers.connection import Refusal
from ensembles.members.servers.server import PROBE, ServerMember, read_top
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
_NOT_UTF8 = "Failed to parse input"  # with status 500, when the text that it generated is not UTF-8


class LlamaCppMember(ServerMember):
    kind = "llamacpp"
    default_key_variable = "LLAMA_API_KEY"

    def _handshake(self) -> tuple[list[int], int]:
        tokens = self._connection.call("/tokenize", {"content": PROBE, "add_special": False})["tokens"]
        return tokens, int(self._connection.call("/props")["default_generation_settings"]["n_ctx"])

    def _complete(self, query: Query, steps: int) -> Prediction:
        shown = self._run_ahead(query, steps)
        path = [step["id"] for step in shown]
        if not shown:
            # Forcing a whole character always brings probabilities. They are taken before the bias applies.
            letter = self.vocabulary.encode_literal("a")[0]
            shown = [self._request(query, n_predict=1, logit_bias=[[letter, 1000]])["completion_probabilities"][0]]
        return Prediction([read_top((e["id"], e["logprob"]) for e in step["top_logprobs"]) for step in shown], path)

    def _run_ahead(self, query: Query, steps: int) -> list[Any]:
        """The greedy steps up to the first that ends inside a character, which the server leaves out."""
        if ends_inside_character(self.vocabulary.spell(query.tokens[-3:])):
            return []  # the reply would begin with the rest of that character
        try:
            reply = self._request(query, n_predict=steps)
        except Refusal as refusal:
            if _NOT_UTF8 in str(refusal):
                return []
            raise
        pairs = zip(reply["tokens"], reply.get("completion_probabilities") or (), strict=False)
        aligned = itertools.takewhile(lambda pair: pair[0] == pair[1]["id"] and pair[1]["top_logprobs"], pairs)
        return [step for _, step in aligned]

    def _request(self, query: Query, **fields: Any) -> Any:
        body = {"prompt": query.tokens, "n_probs": query.depth, "return_tokens": True, "cache_prompt": True}
        try:
            return self._connection.call("/completion", {**body, **_GREEDY, **fields}, final=_NOT_UTF8)
        except Refusal as refusal:
            if "exceed_context_size_error" not in str(refusal):
                raise
            window = re.search(r'"n_ctx":\s*(\d+)', str(refusal))
            raise ContextOverflowError.of(self.name, len(query.tokens), window[1] if window else "fewer") from None
