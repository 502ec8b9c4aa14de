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
from llama_index.core.schema import NodeWithScore
from llama_index.core.types import RESPONSE_TEXT_TYPE

from ensembles.adapters.pedal import details, overheads
from ensembles.errors import ContextOverflowError, InvalidInputError
from ensembles.pedal import calls
from ensembles.pedal.calls import Steps
from ensembles.pedal.decision import Decision
from ensembles.reply import Usage
from ensembles.rows.files import fields_of
from llama_index.llms.ensembles.asking import Context
from llama_index.llms.ensembles.pedal import PedalLLM

SHORTEST_PART = 200  # characters
# The base class hands only text from get_response to the response object, so the rest goes around it.
_decision: ContextVar[Decision] = ContextVar("decision")


class PedalSynthesizer(BaseSynthesizer):
    """Answers from the retrieved nodes with PEDAL. `response.metadata["pedal"]` has the candidates.

    Context that does not fit is answered in parts, and those answers become the context for the final one.
    It takes what `PedalLLM` takes.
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
        self._voter = voter = PedalLLM(llm, examples, judge=judge, **options)
        if (prompt := voter.pedal.options.prompt) is not None and "context" not in fields_of(prompt):
            raise InvalidInputError("prompt must contain {context}.")
        # Most parts of a long context do not hold the answer, so only the final answer can be too doubtful.
        self._for_parts = voter.pedal.replace(min_confidence=None, escalate_to=None)
        # The base class would fall back to Settings.llm, and takes its window from this one.
        super().__init__(llm=voter.llm or voter, callback_manager=callback_manager, streaming=streaming)

    def _get_prompts(self) -> dict[str, Any]:
        return {}

    def _update_prompts(self, prompts_dict: dict[str, Any]) -> None:
        """There are none to update: PEDAL's prompts are options of the constructor."""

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
        response, decision = super()._prepare_response_output(response_str, source_nodes), _decision.get()
        response.metadata = {**(response.metadata or {}), **details(decision), "usage": decision.usage.openai_style()}
        return response

    def _steps(self, variables: Mapping[str, Any], texts: Sequence[str]) -> Steps[Decision]:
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
                steps = pedal.steps(None, {**variables, "context": part}, self._voter._call_options({}))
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
