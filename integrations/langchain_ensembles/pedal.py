"""PEDAL as a LangChain Runnable."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import Any

from langchain_core.callbacks import AsyncCallbackManagerForChainRun, CallbackManagerForChainRun
from langchain_core.example_selectors import BaseExampleSelector
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import patch_config

from ensembles.adapters.pedal import File, pedal_of
from ensembles.backends.langchain.backend import AnyRunnable, Asker, Context, adapt
from ensembles.backends.langchain.messages import core_messages
from ensembles.deciding.examples import Selected
from ensembles.errors import InvalidInputError, InvalidToolCallError
from ensembles.pedal.ensemble import Pedal
from langchain_ensembles.decisions import as_chunk, decided, read_input, refused
from langchain_ensembles.documents import core_variables
from langchain_ensembles.errors import langchain_errors
from langchain_ensembles.few_shot import FewShot, read_few_shot, template_text

Input = str | Mapping[str, Any] | Sequence[Any] | PromptValue


class PedalChain(Runnable[Input, AIMessage]):
    """Asks `llm` once for each of several exemplar sets, and returns the most consistent answer.

    The input is a question, a list of messages, or a dict with "question" (or "input"), optionally "chat_history",
    and any further variables for the prompts, such as "context". docs/reference.md describes the options.

    Args:
        llm: Any LangChain model.
        examples: A list of dicts, an example selector, or a few-shot template.
        judge: The model that picks among the candidates. By default it is `llm`.
        pedal, config_file: A `Pedal` or its file, which then answers in place of `llm` and `examples`.
        **options: Further arguments of `Pedal`.
    """

    @langchain_errors()
    def __init__(
        self,
        llm: AnyRunnable | None = None,
        examples: Any = None,
        *,
        judge: AnyRunnable | None = None,
        pedal: Pedal | None = None,
        config_file: File | None = None,
        **options: Any,
    ) -> None:
        self.llm, self.judge = llm, judge or llm
        options = {name: template_text(value) for name, value in options.items()}
        if pedal is not None or config_file is not None:
            given = {"models": llm, "examples": examples, "judge": judge}
            options |= {name: value for name, value in given.items() if value is not None}
            self._few_shot = FewShot([])
        else:
            self._few_shot = read_few_shot(examples)
            source = self._few_shot.source
            pool = Selected() if isinstance(source, BaseExampleSelector) else source
            options = {**self._few_shot.options, **options, **self._askers(), "examples": pool, "layout": "text"}
        self.pedal = pedal_of(adapt, pedal, config_file, options)

    def invoke(self, input: Input, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        with langchain_errors():
            return self._call_with_config(self._invoke, input, config, **kwargs)

    async def ainvoke(self, input: Input, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        with langchain_errors():
            return await self._acall_with_config(self._ainvoke, input, config, **kwargs)

    def stream(self, input: Input, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[AIMessage]:
        yield as_chunk(self.invoke(input, config, **kwargs))

    async def astream(
        self, input: Input, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[AIMessage]:
        yield as_chunk(await self.ainvoke(input, config, **kwargs))

    def _invoke(
        self, input: Input, run_manager: CallbackManagerForChainRun, config: RunnableConfig, **kwargs: Any
    ) -> AIMessage:
        (messages, variables), source = self._read(input), self._few_shot.source
        pedal = self._current()
        if isinstance(source, BaseExampleSelector):
            pedal = pedal.replace(examples=Selected(source.select_examples(self._selector_input(messages, variables))))
        context = Context.of(messages, patch_config(config, callbacks=run_manager.get_child()))
        try:
            return decided(pedal.run(pedal.steps(core_messages(messages), variables, kwargs), context), pedal.name)
        except InvalidToolCallError as error:
            return refused(error, pedal.name)

    async def _ainvoke(
        self, input: Input, run_manager: AsyncCallbackManagerForChainRun, config: RunnableConfig, **kwargs: Any
    ) -> AIMessage:
        (messages, variables), source = self._read(input), self._few_shot.source
        pedal = self._current()
        if isinstance(source, BaseExampleSelector):
            pedal = pedal.replace(
                examples=Selected(await source.aselect_examples(self._selector_input(messages, variables)))
            )
        context = Context.of(messages, patch_config(config, callbacks=run_manager.get_child()))
        try:
            steps = pedal.steps(core_messages(messages), variables, kwargs)
            return decided(await pedal.arun(steps, context), pedal.name)
        except InvalidToolCallError as error:
            return refused(error, pedal.name)

    def _askers(self) -> dict[str, Any]:
        for name, model in (("llm", self.llm), ("judge", self.judge)):
            if not isinstance(model, Runnable):
                raise InvalidInputError(f"{name} must be a LangChain LLM or chat model; got {type(model).__name__}.")
        return {"models": [Asker(self.llm)], "judge": Asker(self.judge)}

    def _current(self) -> Pedal:
        """`llm` and `judge` may have been assigned since."""
        if self._few_shot.source:
            llm, judge = (getattr(one, "model", None) for one in (self.pedal.models[0], self.pedal.judge))
            if llm is not self.llm or judge is not self.judge:
                self.pedal = self.pedal.replace(**self._askers())
        return self.pedal

    def _selector_input(self, messages: list[BaseMessage], variables: Mapping[str, Any]) -> dict[str, Any]:
        """The whole input, as LangChain's own few-shot templates give it."""
        questions = [str(message.text) for message in messages if message.type == "human"]
        return {**variables, self._few_shot.question_key: "".join(questions[-1:])}

    def _read(self, input: Input) -> tuple[list[BaseMessage], dict[str, Any]]:
        if isinstance(input, PromptValue):
            input = input.to_messages()
        if not isinstance(input, Mapping):
            input = {"messages": input} if isinstance(input, list | tuple) else {"question": input}
        messages, variables = read_input({**self._few_shot.variables, **input}, self._few_shot.question_key)
        return messages, core_variables(self.pedal, variables)
