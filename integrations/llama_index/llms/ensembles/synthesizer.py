"""PEDAL as the last step of a query engine."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from llama_index.core.base.response.schema import RESPONSE_TYPE
from llama_index.core.callbacks import CallbackManager
from llama_index.core.llms import LLM
from llama_index.core.prompts import PromptTemplate
from llama_index.core.response_synthesizers.base import BaseSynthesizer
from llama_index.core.schema import NodeWithScore, QueryType, TextNode
from llama_index.core.types import RESPONSE_TEXT_TYPE

from ensembles.adapters.pedal import details, overheads
from ensembles.backends import calls
from ensembles.backends.calls import Steps
from ensembles.deciding.decision import Decision
from ensembles.errors import ContextOverflowError, InvalidInputError
from ensembles.reply import Usage
from ensembles.rows.files import fields_of
from llama_index.llms.ensembles.asking import Context
from llama_index.llms.ensembles.pedal import PedalLLM

SHORTEST_PART = 200  # characters
# The base class hands only text from get_response to the response object, so the rest goes around it.
_decision: ContextVar[Decision] = ContextVar("decision")
# Given no nodes, the base class says "Empty Response" without asking, so no threshold would be applied.
_NOTHING = NodeWithScore(node=TextNode(text=""))


class PedalSynthesizer(BaseSynthesizer):
    """Lets the retrieved nodes vote. A response has them in order of support, and `confidence` in its `metadata`.

    Args:
        llm: Any LlamaIndex LLM. `models=[...]`, `pedal=` or `config_file=` may take its place.
        examples: With `llm`, these select the paper's method, which reads all nodes as one text.
        judge: The LLM that picks among the candidates of the paper's method.
        streaming: Whether to return a stream, which holds the whole answer as its one piece.
        callback_manager: LlamaIndex's, for tracing.
        **options: What `PedalLLM` takes, such as `prompt`, `min_confidence` and `decline_with`.
    """

    def __init__(
        self,
        llm: LLM | None = None,
        examples: Any = None,
        *,
        judge: LLM | None = None,
        streaming: bool = False,
        callback_manager: CallbackManager | None = None,
        **options: Any,
    ) -> None:
        if inherited := options.keys() & LLM.model_fields.keys():
            raise InvalidInputError(f"{min(inherited)} is an option of the LLM. Pass it there.")
        is_paper = examples is not None or llm is None
        self._voter = voter = PedalLLM(llm if is_paper else [llm], examples, judge=judge, **options)
        self._variable, prompt = voter.pedal.options.retrieves_into, voter.pedal.options.prompt
        if prompt is not None and self._variable not in fields_of(prompt):
            raise InvalidInputError(f"prompt must contain {{{self._variable}}}.")
        fitted = voter.pedal.fitted
        is_fitted_on_one_text = fitted is not None and not fitted.panel.labelled.rows[0].has_passages
        self._takes_passages = voter.pedal.layout.wording.passages is not False and not is_fitted_on_one_text
        # Most parts of a long context do not hold the answer, so only the final answer can be too doubtful.
        self._for_parts = voter.pedal.replace(
            min_confidence=None, min_accuracy=None, escalate_to=None, decline_with=None
        )
        # The base class would fall back to Settings.llm, and takes its window from this one.
        super().__init__(llm=voter.llm or voter, callback_manager=callback_manager, streaming=streaming)

    def _get_prompts(self) -> dict[str, Any]:
        return {}

    def _update_prompts(self, prompts_dict: dict[str, Any]) -> None:
        """There are none to update: PEDAL's prompts are options of the constructor."""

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
        _decision.set(decision := self._voter.pedal.run(steps, Context()))
        return (text for text in [decision.text]) if self._streaming else decision.text

    async def aget_response(
        self, query_str: str, text_chunks: Sequence[str], **response_kwargs: Any
    ) -> RESPONSE_TEXT_TYPE:
        steps = self._steps({**response_kwargs, "question": query_str}, text_chunks)
        _decision.set(decision := await self._voter.pedal.arun(steps, Context()))

        async def one_chunk() -> AsyncGenerator[str, None]:
            yield decision.text

        return one_chunk() if self._streaming else decision.text

    def _prepare_response_output(
        self, response_str: RESPONSE_TEXT_TYPE | None, source_nodes: list[NodeWithScore]
    ) -> RESPONSE_TYPE:
        decision = _decision.get()
        places = dict.fromkeys([*(source.index for source in decision.sources), *range(len(source_nodes))])
        nodes = [source_nodes[place] for place in places if source_nodes[place] is not _NOTHING]
        response = super()._prepare_response_output(response_str, nodes)
        response.metadata = {**(response.metadata or {}), **details(decision), "usage": decision.usage.openai_style()}
        return response

    def _steps(self, variables: Mapping[str, Any], texts: Sequence[str]) -> Steps[Decision]:
        if not self._takes_passages:
            return self._in_parts(variables, texts)
        return self._voter.pedal.steps(None, {self._variable: texts, **variables}, self._voter._call_options({}))

    def _in_parts(self, variables: Mapping[str, Any], texts: Sequence[str]) -> Steps[Decision]:
        """Answer from each part of the context, then from those answers, until there is one."""
        decisions = yield from self._answer_each(variables, self._repack(variables, texts))
        usage = sum((decision.usage for decision in decisions), Usage())
        while (count := len(decisions)) > 1:
            answers = self._repack(variables, [decision.text for decision in decisions])
            decisions = yield from self._answer_each(variables, answers)
            usage = sum((decision.usage for decision in decisions), usage)
            if len(decisions) >= count:
                raise ContextOverflowError("The partial answers do not fit the window. Lower the LLM's max_tokens.")
        return replace(decisions[0], usage=usage)

    def _answer_each(self, variables: Mapping[str, Any], parts: Sequence[str]) -> Steps[list[Decision]]:
        decisions, pedal = [], self._voter.pedal if len(parts) == 1 else self._for_parts
        for part in parts:
            try:
                steps = pedal.steps(None, {**variables, self._variable: part}, self._voter._call_options({}))
                decisions.append((yield from steps))
            except Exception as error:
                # Parts are measured with tiktoken, and some tokenizers need three times as many tokens for digits.
                if not calls.is_overflow(error) or len(part) < SHORTEST_PART:
                    raise
                middle, overlap = len(part) // 2, len(part) // 20
                decisions += yield from self._answer_each(
                    variables, [part[: middle + overlap], part[middle - overlap :]]
                )
        return decisions

    def _repack(self, variables: Mapping[str, Any], texts: Sequence[str]) -> list[str]:
        longest = max(overheads(self._voter.pedal, variables), key=len)
        template = PromptTemplate("{rest}{context}").partial_format(rest=longest)
        try:
            return self._prompt_helper.repack(template, texts, llm=self._llm) or [""]
        except ValueError as error:
            raise ContextOverflowError(f"The exemplars and the question leave no room for context: {error}") from None
