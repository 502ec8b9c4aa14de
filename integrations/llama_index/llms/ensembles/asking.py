"""Making PEDAL's calls on any LlamaIndex LLM."""

import asyncio
import contextvars
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, ChatResponse, CompletionResponse
from llama_index.core.callbacks.token_counting import get_tokens_from_response
from llama_index.core.llms import LLM

from ensembles.errors import InvalidInputError
from ensembles.pedal.calls import Call, Completion, Results, set_up_for
from ensembles.ptoco.fields import PTocoFields
from ensembles.reply import Usage


@dataclass(frozen=True)
class Asker:
    llm: LLM
    judge: LLM
    history: Sequence[ChatMessage] = ()
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, model in (("llm", self.llm), ("judge", self.judge)):
            if not isinstance(model, LLM):
                raise InvalidInputError(f"{name} must be a LlamaIndex LLM; got {type(model).__name__}.")

    def ask(self, calls: list[Call]) -> Results:
        """LlamaIndex has no batch call, so threads make the calls at once. PToco merges them again."""
        with ThreadPoolExecutor(len(calls)) as pool:
            futures = [pool.submit(contextvars.copy_context().run, self._ask_one, call) for call in calls]
        return [future.result() for future in futures]

    async def aask(self, calls: list[Call]) -> Results:
        return await asyncio.gather(*map(self._aask_one, calls))

    def _ask_one(self, call: Call) -> Completion | Exception:
        model, prompt, options = self._prepare(call)
        try:
            return _completion(
                model.complete(prompt, **options) if isinstance(prompt, str) else model.chat(prompt, **options)
            )
        except Exception as error:
            return error

    async def _aask_one(self, call: Call) -> Completion | Exception:
        model, prompt, options = self._prepare(call)
        try:
            asked = model.acomplete(prompt, **options) if isinstance(prompt, str) else model.achat(prompt, **options)
            return _completion(await asked)
        except Exception as error:
            return error

    def _prepare(self, call: Call) -> tuple[LLM, str | list[ChatMessage], dict[str, Any]]:
        model = set_up_for(self.judge if call.judge else self.llm, call)
        options = {} if call.judge else dict(self.options)
        if isinstance(model, PTocoFields):  # others have no common keyword for it; their run-on is cut afterwards
            options |= call.for_ptoco(options.get("stop") or model.stop)
        history = [] if call.judge else list(self.history)
        if model.system_prompt:
            history.insert(0, ChatMessage(role="system", content=model.system_prompt))
        if history or model.metadata.is_chat_model:
            return model, [*history, ChatMessage(role="user", content=call.prompt)], options
        return model, call.prompt, options


def _completion(response: ChatResponse | CompletionResponse) -> Completion:
    text = response.text if isinstance(response, CompletionResponse) else response.message.content
    return Completion(
        text or "", Usage(*get_tokens_from_response(response)), response.additional_kwargs.get("finish_reason")
    )
