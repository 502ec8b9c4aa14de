"""What the LangChain models have in common."""

import warnings
from collections.abc import AsyncGenerator, Generator, Mapping
from contextlib import aclosing
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import get_config_list

from ensembles.adapters.fields import AdapterFields
from ensembles.adapters.ptoco import PTocoFields
from ensembles.chat.messages import Prompt
from ensembles.options import CallKeywords
from ensembles.reply import Chunk
from langchain_ensembles.errors import langchain_errors

_FOR_HOSTED_MODELS = {"api_key": "api_key", "max_retries": "retry_for"}


class LangChainFields(AdapterFields):
    streaming: bool = False
    """Report tokens to callbacks during `invoke` too."""

    def __init__(self, *args: Any, **options: Any) -> None:
        for name, instead in _FOR_HOSTED_MODELS.items():  # left over, often, from the line that this one replaced
            if options.pop(name, None) is not None:
                warnings.warn(f"{name} has no effect here. A member on a server takes {instead}.", stacklevel=2)
        with langchain_errors():
            super().__init__(*args, **options)

    def _options(self, stop: list[str] | None, kwargs: Mapping[str, Any]) -> CallKeywords:
        return self._call_options({**kwargs, "stop": stop, "stream": None})


class LangChainPToco(LangChainFields, PTocoFields):
    @property
    def _llm_type(self) -> str:
        return "ptoco"

    @property
    def model_name(self) -> str:
        return self.ensemble.name

    @property
    def _identifying_params(self) -> Mapping[str, Any]:
        return {"model_name": self.model_name, "ensemble": self.ensemble.fingerprint, **self._call_options({})}

    @langchain_errors()
    def get_token_ids(self, text: str) -> list[int]:
        """In the first member's tokens. LangChain's default would download GPT-2's tokenizer."""
        count = getattr(self, "custom_get_token_ids", None) or self.ensemble.members[0].vocabulary.encode_literal
        return count(text)

    def _chunks(
        self, prompt: Prompt, stop: list[str] | None, kwargs: Mapping[str, Any]
    ) -> Generator[Chunk, None, None]:
        with langchain_errors():
            yield from self.ensemble.stream(prompt, **self._options(stop, kwargs))

    async def _achunks(
        self, prompt: Prompt, stop: list[str] | None, kwargs: Mapping[str, Any]
    ) -> AsyncGenerator[Chunk, None]:
        with langchain_errors():
            async with aclosing(self.ensemble.astream(prompt, **self._options(stop, kwargs))) as chunks:
                async for chunk in chunks:
                    yield chunk

    def _all_at_once(self, config: RunnableConfig | list[RunnableConfig] | None, count: int) -> list[RunnableConfig]:
        """LangChain would run as many calls as there are cores. More share a pass; too many overflow the queue."""
        configs = get_config_list(config, count)
        return [{**one, "max_concurrency": one.get("max_concurrency") or self.ensemble.batch_window} for one in configs]
