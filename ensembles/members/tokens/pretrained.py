"""Reading a tokenizer or a configuration from the hub or a folder. transformers is imported on first use."""

import contextlib
import json
import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from ensembles.errors import EnsembleError, InvalidInputError
from ensembles.members.tokens.json_vocabulary import JsonVocabulary
from ensembles.members.tokens.vocabulary import Vocabulary


@contextlib.contextmanager
def loading(name: str) -> Iterator[None]:
    try:
        yield
    except EnsembleError:
        raise
    except (OSError, ValueError, ImportError) as error:
        raise InvalidInputError(
            f"Cannot load {name!r}. Check that it is the hub id or the folder of a model that you may read. {error}"
        ) from error


def announce_download(name: str, what: str) -> None:
    """A helper model that the user never named should not be fetched without a word."""
    from huggingface_hub import try_to_load_from_cache

    with loading(name):
        if not Path(name).exists() and not try_to_load_from_cache(name, "config.json"):
            logging.getLogger("ensembles").warning("Downloading %s, %s.", name, what)


def load_vocabulary(name: str, tokenizer: Any, generation_config: Any = None, **hub: Any) -> Vocabulary:
    """`tokenizer` is a transformers tokenizer, or the name of one."""
    from transformers import AutoTokenizer, GenerationConfig

    if isinstance(tokenizer, str):
        with loading(tokenizer):
            source, tokenizer = tokenizer, AutoTokenizer.from_pretrained(tokenizer, **hub)
            tokenizer.chat_template = tokenizer.chat_template or _processors_template(source, hub.get("revision"))
    if generation_config is None:
        with contextlib.suppress(OSError):  # the file is optional
            generation_config = GenerationConfig.from_pretrained(name, revision=hub.get("revision") or "main")
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise InvalidInputError(f"The tokenizer of {name} is unsupported: use one that has a tokenizer.json.")

    ends = getattr(generation_config, "eos_token_id", None)
    end_tokens = [t for t in (tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])) if t is not None]
    render = partial(tokenizer.apply_chat_template, tokenize=False) if tokenizer.chat_template else None
    template, thought = str(tokenizer.chat_template or ""), _declared_thought(tokenizer)
    return JsonVocabulary(name, tokenizer.backend_tokenizer.to_str(), end_tokens, template, render, thought)


def _processors_template(source: str, revision: str | None) -> Any:
    """Some models that also read images keep their template in a file that only their processor opens."""
    from transformers.utils.hub import cached_file

    try:
        path = cached_file(source, "chat_template.json", revision=revision)
    except OSError:  # the file is optional
        return None
    return path and json.loads(Path(path).read_bytes()).get("chat_template")


def _declared_thought(tokenizer: Any) -> tuple[str, str] | None:
    """The markers of reasoning, if the `response_template` that `parse_response` reads gives them literally."""
    fields = (getattr(tokenizer, "response_template", None) or {}).get("fields", {})
    field = fields.get("reasoning_content") or fields.get("thinking") or {}
    opening, closing = field.get("open"), field.get("close")
    return (opening.strip(), closing.strip()) if isinstance(opening, str) and isinstance(closing, str) else None
