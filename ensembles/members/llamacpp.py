"""A member on llama.cpp's `llama-server`."""

import itertools
import re
from typing import Any

from ensembles.errors import ContextOverflowError
from ensembles.members.base import Prediction, Query
from ensembles.members.connection import Refusal
from ensembles.members.server import PROBE, ServerMember, read_top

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


class LlamaCppMember(ServerMember):
    kind = "llamacpp"
    default_key_variable = "LLAMA_API_KEY"

    def _handshake(self) -> tuple[list[int], int]:
        tokens = self._connection.call("/tokenize", {"content": PROBE, "add_special": False})["tokens"]
        return tokens, int(self._connection.call("/props")["default_generation_settings"]["n_ctx"])

    def _complete(self, query: Query, steps: int) -> Prediction:
        # A step whose token ends inside a character comes without probabilities, and later ones no longer line up.
        reply = self._request(query, n_predict=steps)
        pairs = zip(reply["tokens"], reply.get("completion_probabilities") or (), strict=False)
        aligned = [step for _, step in itertools.takewhile(lambda pair: pair[0] == pair[1]["id"], pairs)]
        aligned = list(itertools.takewhile(lambda step: step["top_logprobs"], aligned))
        path = [step["id"] for step in aligned]
        if not aligned:
            # Forcing a whole character brings them back. They are taken before the bias applies.
            letter = self.vocabulary.encode_literal("a")[0]
            aligned = self._request(query, n_predict=1, logit_bias=[[letter, 1000]])["completion_probabilities"]
            aligned = [aligned[0]]
        return Prediction([read_top((e["id"], e["logprob"]) for e in step["top_logprobs"]) for step in aligned], path)

    def _request(self, query: Query, **fields: Any) -> Any:
        body = {"prompt": query.tokens, "n_probs": query.depth, "return_tokens": True, "cache_prompt": True}
        try:
            return self._connection.call("/completion", {**body, **_GREEDY, **fields})
        except Refusal as refusal:
            if "exceed_context_size_error" not in str(refusal):
                raise
            window = re.search(r'"n_ctx":\s*(\d+)', str(refusal))
            raise ContextOverflowError.of(self.name, len(query.tokens), window[1] if window else "fewer") from None
