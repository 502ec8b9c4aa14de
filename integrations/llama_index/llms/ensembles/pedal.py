"""PEDAL around any LlamaIndex LLM."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, ChatResponse, LLMMetadata
from llama_index.core.callbacks import CallbackManager
from llama_index.core.llms import LLM
from llama_index.core.utils import get_tokenizer
from pydantic import Field, PrivateAttr

from ensembles.chat.messages import read_messages
from ensembles.errors import InvalidInputError
from ensembles.pedal import calls
from ensembles.pedal.method import Decision, Pedal, PedalOptions, Steps
from llama_index.llms.ensembles.asking import Asker
from llama_index.llms.ensembles.base import AsyncResponses, Input, Responses, StreamingLLM
from llama_index.llms.ensembles.translate import core_messages


class PedalLLM(StreamingLLM):
    """Asks `llm` once for each of several exemplar sets, and returns the most consistent answer.

    The question is the prompt, or the last message. docs/pedal.md describes the options.
    """

    llm: LLM = Field(exclude=True)
    judge: LLM = Field(exclude=True)
    _pedal: Pedal = PrivateAttr()
    _sets: list[list[str]] = PrivateAttr()

    def __init__(
        self, llm: LLM, examples: Sequence[Mapping[str, Any]], *, judge: LLM | None = None, **options: Any
    ) -> None:
        asker = Asker(llm, judge or llm)
        inherited = {name: options.pop(name) for name in LLM.model_fields if name in options}
        super().__init__(llm=asker.llm, judge=asker.judge, **inherited)  # type: ignore[call-arg]
        self._pedal = Pedal(PedalOptions.of(options))
        self._sets = self._pedal.exemplar_sets(examples)

    @classmethod
    def class_name(cls) -> str:
        return "PedalLLM"

    @property
    def metadata(self) -> LLMMetadata:
        inner = self.llm.metadata
        exemplars = max(len(get_tokenizer()(self._pedal.prompts.overhead(one_set))) for one_set in self._sets)
        return LLMMetadata(
            context_window=inner.context_window - exemplars,
            num_output=inner.num_output,
            is_chat_model=True,
            model_name=f"PEDAL over {inner.model_name}",
        )

    def to_payload(self) -> dict[str, Any]:
        return {"class_name": self.class_name(), "llm": self.llm.to_payload()}

    def _respond(self, prompt: Input, formatted: bool, options: dict[str, Any]) -> Responses:
        steps, asker = self._start(prompt, options)
        yield _response(calls.run(steps, asker.ask, self._pedal.options.max_attempts))

    async def _arespond(self, prompt: Input, formatted: bool, options: dict[str, Any]) -> AsyncResponses:
        steps, asker = await asyncio.to_thread(self._start, prompt, options)
        yield _response(await calls.arun(steps, asker.aask, self._pedal.options.max_attempts))

    def _start(self, prompt: Input, options: dict[str, Any]) -> tuple[Steps[Decision], Asker]:
        messages = [ChatMessage(role="user", content=prompt)] if isinstance(prompt, str) else list(prompt)
        if not messages or messages[-1].role != "user":
            raise InvalidInputError("PEDAL answers a question, so the last message must be the user's.")
        question = read_messages(core_messages(messages[-1:]))[0].content
        steps = self._pedal.steps({"question": question}, self._sets, self.judge.metadata.context_window)
        return steps, Asker(self._counted_once(self.llm), self._counted_once(self.judge), messages[:-1], options)

    def _counted_once(self, model: LLM) -> LLM:
        """A handler that hears of this call's summed usage must not hear of its parts too."""
        others = [
            handler for handler in model.callback_manager.handlers if handler not in self.callback_manager.handlers
        ]
        if others == model.callback_manager.handlers:
            return model
        return model.model_copy(update={"callback_manager": CallbackManager(others)})


def _response(decision: Decision) -> ChatResponse:
    details = {"pedal": decision.metadata()}
    return ChatResponse(
        message=ChatMessage(role="assistant", content=decision.text),
        delta=decision.text,
        raw={**details, "usage": decision.usage.openai_style()},
        additional_kwargs=details,
    )
