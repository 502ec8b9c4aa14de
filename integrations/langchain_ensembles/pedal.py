"""PEDAL as a LangChain Runnable."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import Any

from langchain_core.callbacks import AsyncCallbackManagerForChainRun, CallbackManagerForChainRun
from langchain_core.documents import Document
from langchain_core.example_selectors import BaseExampleSelector
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, HumanMessage, convert_to_messages
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import patch_config

from ensembles.chat.messages import read_messages
from ensembles.errors import InvalidInputError
from ensembles.pedal import calls
from ensembles.pedal.method import Decision, Pedal, PedalOptions
from langchain_ensembles.asking import Asker, Model, window_of
from langchain_ensembles.few_shot import read_few_shot, template_text
from langchain_ensembles.translate import core_messages, usage_metadata

Input = str | Mapping[str, Any] | Sequence[Any] | PromptValue


class PedalChain(Runnable[Input, AIMessage]):
    """Asks `llm` once for each of several exemplar sets, and returns the most consistent answer.

    The input is a question, a list of messages, or a dict with "question" (or "input"), optionally "chat_history",
    and any further variables for the prompts, such as "context". docs/pedal.md describes the options.
    """

    def __init__(self, llm: Model, examples: Any, *, judge: Model | None = None, **options: Any) -> None:
        for name, model in (("llm", llm), ("judge", judge or llm)):
            if not isinstance(model, Runnable):
                raise InvalidInputError(f"{name} must be a LangChain LLM or chat model; got {type(model).__name__}.")
        self.llm, self.judge = llm, judge or llm
        self._few_shot = read_few_shot(examples)
        given = {name: template_text(value) for name, value in options.items()}
        self._pedal = Pedal(PedalOptions.of({**self._few_shot.options, **given}))
        source = self._few_shot.source
        self._sets = [] if isinstance(source, BaseExampleSelector) else self._pedal.exemplar_sets(source)

    def invoke(self, input: Input, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        return self._call_with_config(self._invoke, input, config, **kwargs)

    async def ainvoke(self, input: Input, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        return await self._acall_with_config(self._ainvoke, input, config, **kwargs)

    def stream(self, input: Input, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[AIMessage]:
        """One chunk: no text is known until a candidate has been chosen."""
        yield _as_chunk(self.invoke(input, config, **kwargs))

    async def astream(
        self, input: Input, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[AIMessage]:
        yield _as_chunk(await self.ainvoke(input, config, **kwargs))

    def _invoke(
        self, input: Input, run_manager: CallbackManagerForChainRun, config: RunnableConfig, **kwargs: Any
    ) -> AIMessage:
        variables, history = self._read(input)
        sets, source = self._sets, self._few_shot.source
        if isinstance(source, BaseExampleSelector):
            sets = self._pedal.exemplar_sets(source.select_examples(self._selector_input(variables)))
        asker = self._asker(history, patch_config(config, callbacks=run_manager.get_child()), kwargs)
        steps = self._pedal.steps(variables, sets, window_of(self.judge))
        return _message(calls.run(steps, asker.ask, self._pedal.options.max_attempts))

    async def _ainvoke(
        self, input: Input, run_manager: AsyncCallbackManagerForChainRun, config: RunnableConfig, **kwargs: Any
    ) -> AIMessage:
        variables, history = self._read(input)
        sets, source = self._sets, self._few_shot.source
        if isinstance(source, BaseExampleSelector):
            sets = self._pedal.exemplar_sets(await source.aselect_examples(self._selector_input(variables)))
        asker = self._asker(history, patch_config(config, callbacks=run_manager.get_child()), kwargs)
        steps = self._pedal.steps(variables, sets, await asyncio.to_thread(window_of, self.judge))
        return _message(await calls.arun(steps, asker.aask, self._pedal.options.max_attempts))

    def _asker(self, history: list[BaseMessage], config: RunnableConfig, kwargs: Mapping[str, Any]) -> Asker:
        return Asker(self.llm.bind(**kwargs) if kwargs else self.llm, self.judge, history, config)

    def _selector_input(self, variables: Mapping[str, Any]) -> dict[str, Any]:
        return {self._few_shot.question_key: variables["question"]}

    def _read(self, input: Input) -> tuple[dict[str, Any], list[BaseMessage]]:
        """The prompts' variables, and the turns before the question."""
        if isinstance(input, PromptValue):
            input = input.to_messages()
        if not isinstance(input, Mapping):
            input = {"messages": input} if isinstance(input, list | tuple) else {"question": input}
        variables = {**self._few_shot.variables, **input}
        turns = [turn for key in ("chat_history", "history", "messages") for turn in _turns(variables, key)]
        history = convert_to_messages(turns)
        if key := next((k for k in (self._few_shot.question_key, "question", "input") if k in variables), None):
            variables["question"] = variables.pop(key)
        elif history and isinstance(history[-1], HumanMessage):
            variables["question"] = read_messages(core_messages([history.pop()]))[0].content
        return {name: _as_text(value) for name, value in variables.items()}, history


def _turns(variables: dict[str, Any], key: str) -> Sequence[Any]:
    """Takes messages out of `variables`. History that is already text stays, as a variable like any other."""
    return [] if isinstance(variables.get(key, ""), str) else variables.pop(key) or []


def _as_text(value: Any) -> Any:
    if isinstance(value, Document):
        return value.page_content
    if isinstance(value, list | tuple) and all(isinstance(item, Document | str) for item in value):
        return "\n\n".join(map(_as_text, value))
    return value


def _message(decision: Decision) -> AIMessage:
    return AIMessage(
        decision.text, response_metadata={"pedal": decision.metadata()}, usage_metadata=usage_metadata(decision.usage)
    )


def _as_chunk(message: AIMessage) -> AIMessageChunk:
    return AIMessageChunk(
        content=message.content,
        response_metadata=message.response_metadata,
        usage_metadata=message.usage_metadata,
        chunk_position="last",
    )
