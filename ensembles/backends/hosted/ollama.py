"""Ollama cuts the front off a prompt that is over `num_ctx`, and answers as if it had read it all."""

import re

from ensembles.backends.calls import Messages
from ensembles.errors import ContextOverflowError

SMALLEST_DEFAULT = 2048  # of num_ctx, where the server chooses it
_AT_LEAST_A_TOKEN = re.compile(r"[A-Za-z]+|\d{1,3}|[^\W\d]{1,4}|[^\w\s]{1,4}")


def check_read_whole(model: str, prompt: str | Messages, window: int | None, read: int = 0) -> None:
    """`read` is the count in its reply, if there is one yet. A prompt that was cut fills the window, or half of it."""
    contents = [prompt] if isinstance(prompt, str) else [turn.get("content") or "" for turn in prompt]
    parts = [part for content in contents for part in ([content] if isinstance(content, str) else content)]
    least = sum(len(_AT_LEAST_A_TOKEN.findall(one if isinstance(one, str) else one.get("text", ""))) for one in parts)
    is_too_long = window and max(least, read + 1) > window
    if is_too_long or 0.4 * (window or SMALLEST_DEFAULT) <= read < 0.8 * least:
        raise ContextOverflowError(
            f"The prompt does not fit the context window of {model}, so Ollama would answer without its start. "
            "Raise num_ctx (context_window in LlamaIndex), or shorten the prompt."
        )
