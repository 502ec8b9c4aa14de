"""The threshold: what it lets through, what is done instead, and what `min_accuracy` promises."""

import enum
from typing import Literal

import numpy as np
import pytest
from llama_index.core import PromptTemplate
from pydantic import BaseModel

from ensembles import InvalidInputError, InvalidOutputError, LowConfidenceError, Pedal
from ensembles.fitting.thresholds import rows_needed, threshold_for
from ensembles.members import FakeMember
from langchain_ensembles import ChatPedal, ChatPToco
from llama_index.llms.ensembles import PedalLLM
from tests.pedal.tasks import TOPICS, asked, bag_of_words, doubler, doubles, varied
from tests.support.fakes import call_text
from tests.support.serving import serving

USUAL, NONSENSE = "borrow interest repay", "purple marmalade orbits quietly"
TOOL = {"name": "f", "parameters": {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]}}
Topic = enum.Enum("Topic", {topic.upper(): topic for topic in TOPICS})


class Ticket(BaseModel):
    topic: Topic


def guess(messages):
    return {"name": "f", "arguments": {"a": 1}} if "call" in messages[-1]["content"] else "card"


@pytest.fixture(scope="module")
def fitted():
    return Pedal(guess, system="Name the topic.").fit(varied(150), embedder=bag_of_words)


def through_the_server(pedal, question):
    shape = {"type": "json_schema", "json_schema": {"name": "Ticket", "schema": Ticket.model_json_schema()}}
    with serving(pedal) as api:
        body = {"messages": [{"role": "user", "content": question}], "response_format": shape}
        response = api.http.post("/v1/chat/completions", json=body)
    if response.status_code == 422:
        raise LowConfidenceError
    return Ticket.model_validate_json(response.json()["choices"][0]["message"]["content"]).topic


WAYS = {
    "a class": lambda pedal, question: ChatPedal(pedal=pedal).with_structured_output(Ticket).invoke(question).topic,
    "a forced call": lambda pedal, question: (
        ChatPedal(pedal=pedal).with_structured_output(Ticket, method="function_calling").invoke(question).topic
    ),
    "an enum": lambda pedal, question: ChatPedal(pedal=pedal).with_structured_output(Topic).invoke(question),
    "LlamaIndex": lambda pedal, question: (
        PedalLLM(pedal=pedal).structured_predict(Ticket, PromptTemplate(question)).topic
    ),
    "the server": through_the_server,
}


@pytest.mark.parametrize("way", WAYS)
def test_structured_output_uses_the_fit_and_its_threshold(way, fitted):
    careful = fitted.replace(min_accuracy=0.8)
    assert WAYS[way](careful, USUAL) is Topic.LOAN
    with pytest.raises(LowConfidenceError):
        WAYS[way](careful, NONSENSE)


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
@pytest.mark.parametrize(("kind", "expected"), [(Topic, Topic.APP), (Literal["card", "app"], "app")])
def test_a_plain_enum_or_literal_is_a_structured_output(kind, expected, method):
    name = getattr(kind, "__name__", "Label")
    member = FakeMember({'"huge"': 0.6, '"app"': 0.2, call_text(name, '{"value": "app"}'): 0.2})
    assert ChatPToco(models=[member]).with_structured_output(kind, method=method).invoke("?") == expected


def test_a_bound_tool_may_be_called_and_does_not_get_round_the_threshold(fitted):
    careful = fitted.replace(min_confidence=0.7)
    decision = careful.ask(USUAL, tools=[TOOL])
    assert (decision.text, decision.calibrated) == ("loan", False)
    assert fitted.ask("call it", tools=[TOOL]).tool_calls[0].arguments == {"a": 1}
    for question in (NONSENSE, "call it"):
        with pytest.raises(LowConfidenceError):
            careful.ask(question, tools=[TOOL])


def test_only_a_question_asked_as_it_was_fitted_is_calibrated(fitted):
    def under(system):
        return [{"role": "system", "content": system}, {"role": "user", "content": USUAL}]

    assert fitted.ask(under("Name the topic.")).calibrated
    fewer, more = (fitted.ask(USUAL, json_schema={"enum": labels}) for labels in (["card", "app"], [*TOPICS, "new"]))
    assert (fewer.value in ("card", "app"), fewer.confidence < 0.1, more.value) == (True, True, "loan")
    assert [one.calibrated for one in (fewer, more, fitted.ask(under("Lie.")))] == [False] * 3
    with pytest.raises(LowConfidenceError, match="not calibrated"):
        fitted.replace(min_accuracy=0.8).ask(under("Lie."))


def test_a_fit_knows_its_own_tools_and_not_others():
    pedal = Pedal(guess, tools=[TOOL]).fit(varied(60), embedder=bag_of_words)
    offered = [{"type": "function", "function": TOOL}], [TOOL | {"name": "g"}], []
    assert [pedal.ask(USUAL, tools=tools).calibrated for tools in offered] == [True, False, False]


def test_a_voter_that_is_down_lowers_confidence_by_its_share():
    def voter(own):
        answer = doubler(lambda n: n % 4 == own, by=own + 1)
        return lambda messages: 1 / 0 if own and asked(messages) > 999 else answer(messages)

    decision = Pedal(list(map(voter, range(3)))).fit(doubles(), embedder=None).ask("Double 1003")
    assert (decision.text, decision.calibrated, decision.failures[0][:12]) == ("2006", False, "ZeroDivision")
    assert 0 < decision.confidence <= 1 / 3


def test_probabilities_sum_to_1_and_are_flat_for_nonsense(fitted):
    usual, strange = (decision.probabilities for decision in fitted.ask_many([USUAL, NONSENSE]))
    assert (usual["loan"] > 0.9, sum(usual.values())) == (True, pytest.approx(1))
    assert strange == pytest.approx(dict.fromkeys(TOPICS, 1 / 3), abs=0.01)


def test_decline_with(fitted):
    polite = fitted.replace(min_confidence=0.7, decline_with="app")
    decision = polite.ask(NONSENSE)
    assert (decision.text, decision.decided_by, decision.confidence < 0.1) == ("app", "declined", True)
    assert ChatPedal(pedal=polite).with_structured_output(Ticket).invoke(NONSENSE) == Ticket(topic="app")
    with pytest.raises(InvalidInputError, match="breaks the schema"):
        polite.replace(decline_with="I don't know.").ask(USUAL, json_schema=Ticket.model_json_schema())


def test_escalate_to_gets_the_tools_and_the_decision_and_may_call():
    def stronger(messages, tools, decision):
        return {"name": tools[0]["name"], "arguments": {"a": len(decision.candidates)}}

    pedal = Pedal([FakeMember("a"), FakeMember("b")], min_confidence=1, escalate_to=stronger)
    assert [(call.name, call.arguments) for call in pedal.ask("?", tools=[TOOL]).tool_calls] == [("f", {"a": 2})]
    with pytest.raises(InvalidOutputError, match="no such tool"):
        pedal.replace(escalate_to=lambda _: {"name": "rm", "arguments": {}}).ask("?", tools=[TOOL])


def test_after_a_tools_result_a_reply_is_given_and_a_doubtful_call_is_not():
    made = {"role": "assistant", "tool_calls": [{"id": "1", "name": "f", "arguments": {"a": 1}}]}
    turns = [{"role": "user", "content": "?"}, made, {"role": "tool", "tool_call_id": "1", "content": "ok"}]
    assert Pedal([FakeMember("Done."), FakeMember("Fine.")], min_confidence=1).ask(turns).confidence == 0.5
    with pytest.raises(LowConfidenceError):
        Pedal([FakeMember(call_text("f", f'{{"a": {a}}}')) for a in (2, 3)], min_confidence=1).ask(turns, [TOOL])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"min_accuracy": 0.9}, "Call fit first"),
        ({"min_accuracy": 0.9, "min_confidence": 0.5}, "chooses the threshold itself"),
        ({"min_accuracy": 95}, "min_accuracy"),
        ({"decline_with": "No."}, "Set that too"),
        ({"decline_with": "No.", "min_confidence": 1, "json_schema": {"type": "integer"}}, "breaks the schema"),
    ],
)
def test_bad_thresholds(arguments, message):
    with pytest.raises(InvalidInputError, match=message):
        Pedal(guess, **arguments).ask("?")


def test_too_few_rows_are_told_how_many_would_do_and_update_tests_again(fitted):
    with pytest.raises(InvalidInputError, match=r"45 different held-out rows. About 390 labelled rows would do"):
        fitted.replace(min_accuracy=0.97)
    careful = fitted.update(varied(220, seed=1)).replace(min_accuracy=0.97)
    assert careful.ask(USUAL).text == "loan"
    with pytest.warns(UserWarning, match="every answer counts as doubtful"):
        spoilt = careful.update(varied(300, noise=1, seed=2))
    with pytest.raises(LowConfidenceError):
        spoilt.ask(USUAL)


def test_a_threshold_misses_its_target_less_than_one_time_in_ten():
    """An answer of confidence c is right with that chance, so those above t are (1 + t) / 2 right."""
    rng, thresholds = np.random.default_rng(0), []
    for _ in range(200):
        confidences = rng.uniform(0.6, 1, 400)
        thresholds.append(threshold_for(confidences, rng.random(400) < confidences, 0.85))
    offered = [threshold for threshold in thresholds if threshold is not None]
    assert len(offered) > 180
    assert sum((1 + threshold) / 2 < 0.85 for threshold in offered) <= 20
    assert np.median(offered) < 0.82  # 0.7 would just do


def test_the_test_needs_as_many_rows_as_the_binomial_says():
    """0.9 ** 22 is the first power below 0.1."""
    assert [threshold_for([0.7] * count, [True] * count, 0.9) for count in (21, 22)] == [None, 0.7]
    assert rows_needed([0.7] * 20, [True, False] * 10, 0.9) is None
