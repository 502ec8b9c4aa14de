"""What LangChain's agent middleware takes: a condition for asking a person, and a retriever for tool search."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.tools import BaseTool

from ensembles.backends import retries
from ensembles.backends.dispatch import dispatch
from ensembles.backends.embedding import EmbedderLike, embedders_for
from ensembles.deciding.tools.ranking import reader_of, similarities
from ensembles.errors import InvalidInputError
from langchain_ensembles.errors import langchain_errors


def is_doubtful(min_confidence: float) -> Callable[[Any], bool]:
    """The `when` of `HumanInTheLoopMiddleware`, so that a person is asked about doubtful calls only.

        HumanInTheLoopMiddleware({"refund": {"allowed_decisions": ["approve", "reject"], "when": is_doubtful(0.8)}})

    It reads the confidence from the stored message, so it answers alike when the run resumes. A call that has no
    confidence, such as one from another kind of model, is doubtful, and so is one that nothing informed.

    Args:
        min_confidence: The confidence, from 0 to 1, at which a call runs without approval.
    """
    if isinstance(min_confidence, bool) or not isinstance(min_confidence, int | float) or not 0 <= min_confidence <= 1:
        raise InvalidInputError(
            f"is_doubtful takes a confidence from 0 to 1, as in is_doubtful(0.8); got {min_confidence!r:.60}."
        )

    def when(request: Any) -> bool:
        decision = _decision_on(request.tool_call, request.state)
        confidence = decision.get("confidence")
        is_sure = isinstance(confidence, int | float) and confidence >= min_confidence
        return not (is_sure and decision.get("informed", True))

    return when


def why_doubtful(call: Mapping[str, Any], state: Any, runtime: Any = None) -> str:
    """The `description` of `HumanInTheLoopMiddleware`, so that the person who is asked sees what is in doubt.

    {"allowed_decisions": ["approve", "reject"], "when": is_doubtful(0.8), "description": why_doubtful}
    """
    decision = _decision_on(call, state)
    lines = [f"Approve {call['name']} with {call['args']!r}?"]
    for claim in decision.get("claims", ()):
        instead = f" The conversation has {claim['instead']!r}." if claim["instead"] else ""
        lines.append(f"{claim['text']} is {claim['verdict']}.{instead} {claim['evidence'] or ''}".strip())
    if "confidence" in decision and decision.get("informed", True):
        return "\n".join([*lines, f"The confidence is {decision['confidence']:.2f}."])
    return "\n".join([*lines, "Nothing tells how likely this call is to be right."])


def _decision_on(call: Mapping[str, Any], state: Any) -> dict[str, Any]:
    """Empty unless the model made this very call: other middleware may have changed its arguments."""
    messages = state["messages"] if isinstance(state, Mapping) else getattr(state, "messages", state)
    for message in reversed(messages):
        for made in message.tool_calls if isinstance(message, AIMessage) else ():
            if made["id"] == call["id"]:
                is_same = (made["name"], made["args"]) == (call["name"], call["args"])
                return {**message.response_metadata.get("pedal", {}), **message.response_metadata} if is_same else {}
    return {}


class PedalToolRetriever:
    """The ranking behind a Pedal's shortlists, as the `retriever` of `ToolSearchMiddleware`.

    Args:
        k: The most tools that one search returns.
        embedder: The name of a sentence-transformers model, or a function from texts to their vectors.
    """

    def __init__(self, *, k: int = 4, embedder: EmbedderLike | None = None) -> None:
        if not isinstance(k, int) or k < 1:
            raise InvalidInputError(f"k is a number of tools, at least 1; got {k!r:.60}.")
        self.k = k
        self._embedders = embedders_for(embedder)

    @langchain_errors()
    def retrieve(self, query: str, tools: Sequence[BaseTool], runtime: Any = None) -> list[Any]:
        """A `SearchHit` for each of the tools nearest to `query`, best first. A tool's exact name finds it."""
        from langchain.agents.middleware.tool_search import SearchHit  # only those who have agents install langchain

        described = [{"name": tool.name, "description": tool.description} for tool in tools]
        embedder = retries.run(reader_of([query], described, self._embedders), dispatch, 1)
        [scores] = retries.run(similarities([query], described, embedder), dispatch, 1)
        hits = [SearchHit(tool, float(score)) for tool, score in zip(tools, scores, strict=True)]
        hits.sort(key=lambda hit: (hit.tool.name == query.strip(), hit.score), reverse=True)
        return hits[: self.k]
