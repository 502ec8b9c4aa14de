"""PToco as a LlamaIndex LLM."""

from contextlib import aclosing
from typing import Any

from llama_index.core.base.llms.generic_utils import messages_to_prompt
from llama_index.core.base.llms.types import LLMMetadata
from llama_index.core.llms.llm import default_completion_to_prompt

from ensembles.adapters.ptoco import PTocoFields
from ensembles.chat.messages import Prompt
from ensembles.errors import InvalidInputError
from ensembles.options import CallKeywords
from llama_index.llms.ensembles.base import AsyncResponses, Input, Responses
from llama_index.llms.ensembles.tools import EnsembleLLM
from llama_index.llms.ensembles.translate import Transcript, core_messages

# LlamaIndex packs prompts by tiktoken's count and leaves out the chat template, so it is told of less than there is.
USABLE_WINDOW = 0.75


class PTocoLLM(PTocoFields, EnsembleLLM):
    """A LlamaIndex LLM whose members vote on every token. It chats, completes, calls tools and keeps to a schema.

        PTocoLLM(models=["a.gguf", "b.gguf"]).complete("Name three rivers.")

    Args:
        models: Hub ids, folders, GGUF files or members, as for `ensembles.PToco`.
        config_file: An ensemble file, in place of `models`.
        ensemble: An existing `PToco`, in place of `models`. Its weights are shared.
        raw: Continue the prompt as it is, with no chat template.
        **options: The options of `PToco`, such as `weights`, unless `ensemble` is given. Also defaults for the
            options of `PToco.generate`, such as `max_tokens`, `temperature`, `stop` and `timeout`.
    """

    def _check(self) -> None:
        for name in ("messages_to_prompt", "completion_to_prompt"):
            if getattr(self, name) not in (messages_to_prompt, default_completion_to_prompt):
                raise InvalidInputError(f"Each member applies its own chat template, so {name} has no use. Remove it.")

    @classmethod
    def class_name(cls) -> str:
        return "PTocoLLM"

    @property
    def metadata(self) -> LLMMetadata:
        return LLMMetadata(
            context_window=int(self.ensemble.window * USABLE_WINDOW),
            num_output=self.max_tokens,
            is_chat_model=not self.raw,
            is_function_calling_model=not self.raw,
            model_name=self.ensemble.name,
        )

    def to_payload(self) -> dict[str, Any]:
        # Read on the event loop before every call, so it must not look up the window.
        return {"class_name": self.class_name(), "model_name": self.ensemble.name, "num_output": self.max_tokens}

    def count_tokens(self, prompt: Input) -> int:
        """How many tokens the first member would read, template included."""
        return len(self.ensemble.tokenize(self._request(prompt, False, {})[0], raw=self.raw))

    def _request(self, prompt: Input, formatted: bool, options: dict[str, Any]) -> tuple[Prompt, CallKeywords]:
        call = self._call_options({"raw": formatted or None, **options})
        if isinstance(prompt, str):
            return prompt, call
        if call["raw"] and self.messages_to_prompt:
            return self.messages_to_prompt(prompt), call
        return core_messages(prompt), call

    def _respond(self, prompt: Input, formatted: bool, options: dict[str, Any]) -> Responses:
        (request, call), transcript = self._request(prompt, formatted, options), Transcript()
        for chunk in self.ensemble.stream(request, **call):
            yield transcript.add(chunk)

    async def _arespond(self, prompt: Input, formatted: bool, options: dict[str, Any]) -> AsyncResponses:
        (request, call), transcript = self._request(prompt, formatted, options), Transcript()
        async with aclosing(self.ensemble.astream(request, **call)) as chunks:
            async for chunk in chunks:
                yield transcript.add(chunk)
