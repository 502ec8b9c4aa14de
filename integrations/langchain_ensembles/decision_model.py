"""A Pedal as one of LangChain's decision models, which its routing and approval middleware take."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from langchain_core.decisions import (
    Answer,
    BaseDecisionModel,
    Box,
    Choice,
    ChoiceAnswer,
    ClassifierResponse,
    Noul,
    NoulAnswer,
    NoulCriteria,
    Question,
    Score,
    ScoreAnswer,
    State,
)
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from pydantic import ConfigDict, Field

from ensembles.adapters.pedal import File, pedal_of
from ensembles.backends.calls import Steps, together
from ensembles.backends.langchain.backend import adapt
from ensembles.deciding.answers import label_name
from ensembles.deciding.decision import Decision
from ensembles.errors import InvalidInputError, InvalidOutputError
from ensembles.pedal.ensemble import Pedal
from ensembles.reply import Usage
from ensembles.scoring.values import as_text
from langchain_ensembles.errors import langchain_errors
from langchain_ensembles.translate import PROVIDER, usage_metadata

YES, NO = "yes", "no"
_SYNONYMS = {"true": YES, "false": NO}
_MEDIA = {"image", "image_url", "audio", "input_audio", "video", "file"}


class PedalDecisionModel(BaseDecisionModel):
    """Answers `Choice`, `Noul` and `Score` questions with a probability for each label.

        router = ModelRouterMiddleware(choices=..., instructions=..., classifier=PedalDecisionModel(config_file=file))

    Before a fit, the models read the question's instructions and criteria. A fitted Pedal knows its question from its
    rows, so it reads the state alone, and its labels must be the question's.

    Args:
        models: As for `Pedal`. LangChain's own models are taken too.
        pedal: A `Pedal`, instead of `models`.
        config_file: A saved Pedal, instead of `models`.
        **arguments: The other arguments of `Pedal`.
    """

    model_config: ClassVar = ConfigDict(arbitrary_types_allowed=True)

    pedal: Pedal = Field(exclude=True)

    @langchain_errors()
    def __init__(
        self, models: Any = None, *, pedal: Pedal | None = None, config_file: File | None = None, **arguments: Any
    ) -> None:
        pedal = pedal_of(adapt, pedal, config_file, arguments if models is None else {"models": models, **arguments})
        super().__init__(model=pedal.name, pedal=pedal)  # type: ignore[call-arg]

    @property
    def _provider(self) -> str:
        return PROVIDER

    def _classify(self, state: State, questions: dict[str, Question]) -> ClassifierResponse:
        with langchain_errors():
            return self.pedal.run(self._steps(state, questions))

    async def _aclassify(self, state: State, questions: dict[str, Question]) -> ClassifierResponse:
        with langchain_errors():
            return await self.pedal.arun(self._steps(state, questions))

    def _steps(self, state: State, questions: dict[str, Question]) -> Steps[ClassifierResponse]:
        plain = _plain(state)
        text = str(state.text) if isinstance(state, HumanMessage) else as_text(plain)
        decisions = yield from together([self._decide(text, question) for question in questions.values()])
        answers = dict(zip(questions, map(_answer, questions.values(), decisions), strict=True))
        usage = sum((decision.usage for decision in decisions), Usage())
        return ClassifierResponse(model=self.model, answers=answers, usage=usage_metadata(usage))

    def _decide(self, text: str, question: Question) -> Steps[Decision]:
        criteria = _criteria(question)
        if self.pedal.fitted is None:
            schema = {"type": "string", "enum": list(criteria)}
            return self.pedal.steps(_prompt(text, question), {}, {"json_schema": schema})
        fitted = list(self.pedal.fitted.panel.label_names.values())
        if set(map(_normal, fitted)) != set(map(_normal, criteria)):
            raise InvalidInputError(
                f"This Pedal was fitted on the labels {fitted!s:.200}, and the question has {list(criteria)!s:.200}. "
                "Fit it on rows with the question's labels."
            )
        return self.pedal.steps(text)


def _prompt(text: str, question: Question) -> str:
    lines = [text, "", as_text(_plain(question.instructions)), "Answer with one of these:"]
    for label, meaning in _criteria(question).items():
        lines.append(f"- {label}" if meaning is None else f"- {label}: {as_text(_plain(meaning))}")
    return "\n".join(lines)


def _criteria(question: Question) -> Mapping[str, Any]:
    """Each label that answers the question, with what it means."""
    match question:
        case Choice():
            return question.criteria
        case Score():
            return {str(level): meaning for level, meaning in enumerate(question.criteria)}
        case Noul():
            meanings = question.criteria or NoulCriteria()
            return {YES: meanings.true, NO: meanings.false}
        case Box():
            raise InvalidInputError("A Box question is about an image, and a Pedal reads text only.")


def _answer(question: Question, decision: Decision) -> Answer:
    labels = list(_criteria(question))
    chosen = _among(labels, label_name(decision.text if decision.value is None else decision.value))
    probabilities = dict.fromkeys(labels, 0.0)
    # An answer from `escalate_to` or `decline_with` has no probabilities, and is taken as it is.
    for name, probability in (decision.probabilities or {chosen: 1.0}).items():
        probabilities[_among(labels, name)] = min(1.0, probability)
    if isinstance(question, Noul):
        return NoulAnswer(type="noul", noul=probabilities[YES])
    confidence = decision.confidence
    if isinstance(question, Choice):
        return ChoiceAnswer(type="choice", choice=chosen, probabilities=probabilities, confidence=confidence)
    levels = {int(label): p for label, p in probabilities.items()}
    legend = dict(enumerate(_criteria(question).values()))
    score = sum(level * p for level, p in levels.items())
    return ScoreAnswer(type="score", score=score, legend=legend, probabilities=levels, confidence=confidence)


def _among(labels: Sequence[str], name: str) -> str:
    """The question's own spelling of a label."""
    if name in labels:
        return name
    for label in labels:
        if _normal(label) == _normal(name):
            return label
    raise InvalidOutputError(f"The answer {name!r:.80} is none of the labels {labels!s:.200}.")


def _normal(label: str) -> str:
    return _SYNONYMS.get(label.casefold(), label.casefold())


def _plain(value: Any) -> Any:
    """As JSON values. Messages may stand at any depth, and so may media, which a Pedal cannot read."""
    if isinstance(value, BaseMessage):
        _plain(value.content)
        calls = [{call["name"]: call["args"]} for call in value.tool_calls] if isinstance(value, AIMessage) else []
        return {"role": value.type, "text": value.text, **({"calls": calls} if calls else {})}
    if isinstance(value, Mapping):
        if str(value.get("type")) in _MEDIA and value.keys() & {"base64", "url", "file_id", "source", value["type"]}:
            raise InvalidInputError(f"A Pedal reads text only, and the request holds {value['type']} content.")
        return {key: _plain(part) for key, part in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return list(map(_plain, value))
    return value
