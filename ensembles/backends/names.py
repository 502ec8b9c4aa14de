"""A hosted model's name, "provider:model", as LangChain's `init_chat_model` reads it."""

import re
from pathlib import Path
from typing import Any, TypeGuard

from ensembles.errors import InvalidInputError

_NAME = re.compile(r"[a-z][a-z0-9_]+:(?!//).*")
_OBEY_THE_NAME = ("huggingface", "litellm")  # one loads the repository that is named, and the other picks a host by it
_ASKS_ONCE: dict[str, dict[str, Any]] = {
    **{provider: {"max_retries": 0} for provider in ("openai", "azure_openai", "anthropic")},
    "google_genai": {"max_retries": 1},
}
"""So that `max_attempts` and `timeout` alone decide how long a call goes on."""


def names_hosted(model: object) -> TypeGuard[str]:
    """Not "owner/repo:Q8_0", "ollama://model", "C:/models" or "file.py:function"."""
    return isinstance(model, str) and bool(_NAME.fullmatch(model)) and not Path(model).exists()


def without_provider(name: str) -> str:
    return name.partition(":")[2] if names_hosted(name) else name


def check_harmless(name: str) -> None:
    """A name from a file must leave it to the user's own settings where the key goes and which code runs."""
    if name.partition(":")[0] in _OBEY_THE_NAME or re.search(r"://|\.\.|[?#%\\\s]", name):
        raise InvalidInputError(
            f"The file names the model {name!r:.120}, which could run code or send your key elsewhere. "
            "If you trust the file, load it with trust_remote_code=True."
        )


def chat_model(name: str) -> Any:
    """Its key and address come from the provider's environment variables."""
    provider, _, model = name.partition(":")
    if not model.strip():
        raise InvalidInputError(f'{name!r} lacks a model. Write provider:model, such as "openai:gpt-4o-mini".')
    try:
        from langchain.chat_models import init_chat_model
    except ImportError as error:
        raise InvalidInputError(f"{name} needs LangChain and the provider's package: pip install langchain") from error
    try:
        return init_chat_model(model, model_provider=provider, **_ASKS_ONCE.get(provider, {}))
    except Exception as error:  # each wrapper has its own class for a missing key
        raise InvalidInputError(f"Cannot set up {name}: {error}") from error
