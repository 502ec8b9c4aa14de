"""A Pedal as the last step of a query engine."""

import itertools
import re
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from llama_index.core.base.response.schema import RESPONSE_TYPE
from llama_index.core.callbacks import CallbackManager
from llama_index.core.llms import LLM
from llama_index.core.prompts import BasePromptTemplate, PromptTemplate
from llama_index.core.prompts.default_prompt_selectors import DEFAULT_TEXT_QA_PROMPT_SEL
from llama_index.core.response_synthesizers.base import BaseSynthesizer
from llama_index.core.schema import NodeWithScore, QueryType, TextNode
from llama_index.core.types import RESPONSE_TEXT_TYPE

from ensembles.adapters.pedal import details, overheads
from ensembles.backends.calls import Completion, Steps
from ensembles.backends.streaming import Piece
from ensembles.deciding.decision import Decision
from ensembles.deciding.passages.together import read_together
from ensembles.errors import ContextOverflowError, InvalidInputError
from ensembles.reply import Usage
from ensembles.rows.files import fields_of
from ensembles.text.passages import Passages, read_passages
from llama_index.llms.ensembles.asking import Context
from llama_index.llms.ensembles.documents import prompt_options
from llama_index.llms.ensembles.pedal import PedalLLM

_CITES = re.compile(r"[\[【]\W*\d|\bsources? \d", re.IGNORECASE)
# The base class hands only text from get_response to the response object, so the rest goes around it.
_answer: ContextVar["_Answer"] = ContextVar("answer")
# Given no nodes, the base class says "Empty Response" without asking, so no threshold would be applied.
_NOTHING = NodeWithScore(node=TextNode(text=""))


@dataclass
class _Answer:
    """A stream's response is made before its decision, and any other after it."""

    decision: Decision | None = None
    response: RESPONSE_TYPE | None = None
    has_text: bool = False

    def text_of(self, item: Piece | Decision) -> str:
        if isinstance(item, Piece):
            self.has_text |= bool(item.text)
            return item.text
        self.decision = item
        self.finish()
        return "" if self.has_text else item.text

    def finish(self) -> None:
        """The supporting nodes come first, unless the answer cites nodes by their numbers."""
        if (decision := self.decision) is None or (response := self.response) is None:
            return
        first = [] if _CITES.search(decision.text) else [source.index for source in decision.sources]
        nodes, places = response.source_nodes, range(len(response.source_nodes))
        response.source_nodes = [nodes[place] for place in dict.fromkeys([*first, *places]) if place in places]
        response.metadata = {**(response.metadata or {}), **details(decision), "usage": decision.usage.openai_style()}


class PedalSynthesizer(BaseSynthesizer):
    """Answers from the retrieved nodes, and checks the answer against them. A response's `metadata` says how it went.

    Args:
        llm: Any LlamaIndex LLM. `models=[...]`, `pedal=` or `config_file=` may take its place.
        examples: With `llm`, these select the paper's method, which reads all nodes as one text.
        judge: The LLM that picks among the candidates of the paper's method.
        text_qa_template: LlamaIndex's template, by default the one that its own synthesizer uses.
        streaming: Whether to return a stream. If the text comes as it is written, `metadata` is filled at its end.
        callback_manager: LlamaIndex's, for tracing.
        **options: What `PedalLLM` takes, such as `prompt`, `min_confidence` and `decline_with`.
    """

    def __init__(
        self,
        llm: LLM | None = None,
        examples: Any = None,
        *,
        judge: LLM | None = None,
        text_qa_template: BasePromptTemplate | None = None,
        streaming: bool = False,
        callback_manager: CallbackManager | None = None,
        **options: Any,
    ) -> None:
        if inherited := options.keys() & LLM.model_fields.keys():
            raise InvalidInputError(f"{min(inherited)} is an option of the LLM. Pass it there.")
        is_paper = examples is not None or llm is None
        self._voter = voter = PedalLLM(llm if is_paper else [llm], examples, judge=judge, **options)
        pedal, self._variable = voter.pedal, voter.pedal.options.retrieves_into
        is_fitted_on_one_text = pedal.fitted is not None and not pedal.fitted.panel.labelled.rows[0].has_passages
        self._takes_passages = pedal.layout.wording.passages is not False and not is_fitted_on_one_text
        # The base class would fall back to Settings.llm, and takes its window from this one.
        super().__init__(llm=voter.llm or voter, streaming=streaming)
        given = [llm, judge, *options.values()]
        models = [one for value in given for one in (value if isinstance(value, list | tuple) else [value])]
        self._llms = [model for model in models if isinstance(model, LLM)]
        if callback_manager:
            self.callback_manager = callback_manager
        self._asked = llm if isinstance(llm, LLM) else voter
        self._system, self._template = pedal.options.system, None
        self._has_own_prompt = bool(pedal.options.prompt or pedal.fitted or pedal.examples)
        if text_qa_template or not self._has_own_prompt:
            self._update_prompts({"text_qa_template": text_qa_template or DEFAULT_TEXT_QA_PROMPT_SEL})
        if (prompt := voter.pedal.options.prompt) is not None and self._variable not in fields_of(prompt):
            raise InvalidInputError(f"prompt must contain {{{self._variable}}}.")

    @property
    def callback_manager(self) -> CallbackManager:
        return self._callback_manager

    @callback_manager.setter
    def callback_manager(self, callback_manager: CallbackManager) -> None:
        """As LlamaIndex's own synthesizer does with its one LLM."""
        self._callback_manager = callback_manager
        for llm in self._llms:
            llm.callback_manager = callback_manager

    def _get_prompts(self) -> dict[str, Any]:
        return {"text_qa_template": self._template} if self._template else {}

    def _update_prompts(self, prompts_dict: dict[str, Any]) -> None:
        if (template := prompts_dict.get("text_qa_template")) is None:
            return
        if self._has_own_prompt:
            raise InvalidInputError("text_qa_template cannot replace a prompt, or the wording of examples or a fit.")
        options = prompt_options(template, self._asked, self._system, self._variable)
        self._template, self._voter.pedal = template, self._voter.pedal.replace(**options)

    def synthesize(self, query: QueryType, nodes: list[NodeWithScore], *args: Any, **kwargs: Any) -> RESPONSE_TYPE:
        if not self._takes_passages:
            return super().synthesize(query, nodes, *args, **kwargs)
        return super().synthesize(query, nodes or [_NOTHING], *args, **kwargs, **{self._variable: nodes})

    async def asynthesize(
        self, query: QueryType, nodes: list[NodeWithScore], *args: Any, **kwargs: Any
    ) -> RESPONSE_TYPE:
        if not self._takes_passages:
            return await super().asynthesize(query, nodes, *args, **kwargs)
        return await super().asynthesize(query, nodes or [_NOTHING], *args, **kwargs, **{self._variable: nodes})

    def get_response(self, query_str: str, text_chunks: Sequence[str], **response_kwargs: Any) -> RESPONSE_TEXT_TYPE:
        steps = self._steps({**response_kwargs, "question": query_str}, text_chunks)
        _answer.set(answer := _Answer())
        if not (self._streaming and self._takes_passages):  # a part's answer must not be streamed
            whole = answer.text_of(self._voter.pedal.run(steps, Context()))
            return (text for text in [whole]) if self._streaming else whole
        texts = map(answer.text_of, self._voter.pedal.run_streaming(steps, Context()))
        return (text for text in itertools.chain([next(texts)], texts) if text)

    async def aget_response(
        self, query_str: str, text_chunks: Sequence[str], **response_kwargs: Any
    ) -> RESPONSE_TEXT_TYPE:
        steps = self._steps({**response_kwargs, "question": query_str}, text_chunks)
        _answer.set(answer := _Answer())

        async def texts(first: str, rest: AsyncIterator[Piece | Decision] | None = None) -> AsyncGenerator[str, None]:
            yield first
            while rest and (item := await anext(rest, None)):
                yield answer.text_of(item)

        if not (self._streaming and self._takes_passages):
            whole = answer.text_of(await self._voter.pedal.arun(steps, Context()))
            return texts(whole) if self._streaming else whole
        items = self._voter.pedal.arun_streaming(steps, Context())
        return texts(answer.text_of(await anext(items)), items)

    def _prepare_response_output(
        self, response_str: RESPONSE_TEXT_TYPE | None, source_nodes: list[NodeWithScore]
    ) -> RESPONSE_TYPE:
        answer, nodes = _answer.get(), [node for node in source_nodes if node is not _NOTHING]
        answer.response = super()._prepare_response_output(response_str, nodes)
        answer.finish()
        return answer.response

    def _steps(self, variables: Mapping[str, Any], texts: Sequence[str]) -> Steps[Decision]:
        if not self._takes_passages:
            return self._as_one_text(variables, read_passages(list(texts), "The nodes"))
        return self._voter.pedal.steps(None, {self._variable: texts, **variables}, self._voter._call_options({}))

    def _as_one_text(self, variables: Mapping[str, Any], whole: Passages) -> Steps[Decision]:
        """Most parts of a long text do not hold the answer, so only the one that gave it is held to the threshold."""
        pedal, options = self._voter.pedal, self._voter._call_options({})
        lenient = pedal.replace(min_confidence=None, min_accuracy=None, escalate_to=None, decline_with=None, learn=None)
        asked: list[tuple[Mapping[str, Any], Decision]] = []

        def ask(part: Passages) -> Steps[Completion]:
            self._check_fits(variables, str(part))
            filled = {**variables, self._variable: str(part)}
            asked.append((filled, (yield from (pedal if part is whole else lenient).steps(None, filled, options))))
            return asked[-1][1].answer

        answer = yield from read_together(ask, whole, variables["question"], pedal.options.json_schema)
        filled, decision = next((pair for pair in asked if pair[1].answer is answer), asked[-1])
        decision = replace(decision, answer=answer)
        if len(asked) > 1 and (pedal.options.min_confidence or pedal.options.min_accuracy):
            asked.append((filled, decision := (yield from pedal.steps(None, filled, options))))
        calls = [call for _, one in asked for call in one.calls]
        return replace(decision, usage=sum((one.usage for _, one in asked), Usage()), calls=calls)

    def _check_fits(self, variables: Mapping[str, Any], text: str) -> None:
        """By LlamaIndex's own measure, since not every LLM refuses a prompt that is too long."""
        longest = max(overheads(self._voter.pedal, variables), key=len)
        template = PromptTemplate("{rest}{context}").partial_format(rest=longest)
        try:
            parts = self._prompt_helper.repack(template, [text], llm=self._llm)
        except ValueError as error:
            raise ContextOverflowError(f"The exemplars and the question leave no room for context: {error}") from None
        if len(parts) > 1:
            raise ContextOverflowError("The nodes do not fit the window.")
