"""Stages: which one answers, with what confidence, and what happens when one is down."""

import logging

import pytest

from ensembles import InvalidInputError, LowConfidenceError, Pedal
from ensembles.members import FakeMember
from tests.pedal.tasks import TOPICS, bag_of_words, varied

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]}
CALLED = {"role": "assistant", "tool_calls": [{"id": "1", "name": "f", "arguments": {}}]}
AFTER_A_RESULT = [{"role": "user", "content": "?"}, CALLED, {"role": "tool", "tool_call_id": "1", "content": "1 or 2"}]


def says(text):
    return lambda messages: text


def down(messages):
    raise ConnectionError("down")


SPLIT = [says("Oslo"), says("Bergen")]


@pytest.mark.parametrize("dear", [says("Oslo"), FakeMember({"Oslo": 0.8, "Bodo": 0.2})], ids=["function", "local"])
def test_an_escalated_answer_has_the_confidence_of_its_model_however_that_is_wrapped(dear):
    alone = Pedal(dear).ask("Capital?")
    for stronger in (dear, Pedal(dear)):
        decision = Pedal(SPLIT, min_confidence=1, escalate_to=stronger).ask("Capital?")
        assert (decision.decided_by, decision.candidates, decision.selected) == (
            "escalation",
            ["Oslo", "Bergen", "Oslo"],
            2,
        )
        assert (decision.confidence, decision.informed) == (alone.confidence, alone.informed)
        assert decision.usage == alone.usage


def test_a_pedal_is_a_voter_like_any_other():
    inner = Pedal([says("Oslo"), says("Oslo"), says("Bodo")])
    decision = Pedal([inner, says("Oslo"), says("Bergen")]).ask("Capital?")
    assert (decision.text, decision.candidates, decision.confidence) == ("Oslo", ["Oslo", "Oslo", "Bergen"], 2 / 3)


def test_a_pedal_that_is_escalated_to_words_the_question_itself():
    inner = Pedal(lambda messages: messages[-1]["content"], prompt="Inner {town}: {question}")
    outer = Pedal(SPLIT, prompt="Outer {town}: {question}", min_confidence=1, escalate_to=inner)
    assert outer.ask("Why?", town="Oslo").text == "Inner Oslo: Why?"


def test_nothing_informs_a_lone_voter_without_probabilities():
    lone, pair, local = (Pedal(models).ask("?") for models in (says("a"), [says("a")] * 2, FakeMember("a")))
    assert [(one.confidence, one.informed) for one in (lone, pair, local)] == [(0.5, False), (1, True), (1, True)]
    assert lone.metadata()["informed"] is False


@pytest.mark.parametrize("more", [{}, {"decline_with": {"a": 0}}, {"escalate_to": says({"a": 2})}])
def test_a_threshold_is_refused_where_nothing_could_ever_inform_it(more):
    with pytest.raises(InvalidInputError, match="min_confidence can never"):
        Pedal(says({"a": 1}), json_schema=SCHEMA, min_confidence=0.3, **more).ask("?")


def test_an_uninformed_answer_is_doubtful_under_any_threshold():
    pedal = Pedal(says("Oslo"), passages="context", min_confidence=0.1)
    with pytest.raises(LowConfidenceError, match="no probabilities"):
        pedal.ask("Capital?")


def test_an_object_after_a_tools_result_is_held_to_the_threshold():
    with pytest.raises(LowConfidenceError):
        Pedal([says({"a": 1}), says({"a": 2})], json_schema=SCHEMA, min_confidence=1).ask(AFTER_A_RESULT)


@pytest.mark.parametrize("cheap", [down, says("no JSON")])
def test_the_dear_model_answers_when_no_voter_can(cheap, caplog):
    pedal = Pedal([cheap, cheap], json_schema=SCHEMA, min_confidence=1, escalate_to=says({"a": 1}), max_attempts=1)
    decision = pedal.ask("?")
    assert (decision.value, decision.decided_by, len(decision.failures)) == ({"a": 1}, "escalation", 2)
    assert not caplog.records


def test_a_failure_that_lasts_is_logged_once(caplog):
    def refused(messages):
        raise PermissionError("This key was revoked.")

    with caplog.at_level(logging.WARNING, "ensembles"):
        decisions = Pedal([refused, says("a")], min_confidence=1, escalate_to=says("b")).ask_many(["1?", "2?"])
    assert [decision.text for decision in decisions] == ["b", "b"]
    assert ["revoked" in record.getMessage() for record in caplog.records] == [True]


def test_a_doubtful_answer_is_never_given_for_a_dear_model_that_is_down():
    cascade = Pedal(SPLIT, min_confidence=1, escalate_to=down, max_attempts=1)
    with pytest.raises(ConnectionError):
        cascade.ask("?")
    decision = cascade.replace(decline_with="No idea.").ask("?")
    assert (decision.text, decision.decided_by, decision.confidence) == ("No idea.", "declined", 0.5)
    assert decision.failures == ["ConnectionError: down"]


def test_an_outage_is_raised_and_not_declined():
    with pytest.raises(ConnectionError):
        Pedal([down, down], min_confidence=1, decline_with="No idea.", max_attempts=1).ask("?")


def test_a_stronger_model_is_told_the_labels_and_shown_no_fitted_row():
    heard, rows = [], varied(90)

    def copies(messages):
        """It is right only after exemplars, so the fit keeps them."""
        return next(topic for topic in TOPICS if len(messages) < 2 or set(TOPICS[topic]) & set(messages[-1]["content"]))

    def stronger(messages):
        heard.extend(message["content"] for message in messages)
        return "loan"

    Pedal(copies).fit(rows, embedder=bag_of_words).replace(min_confidence=1, escalate_to=stronger).ask("purple?")
    instruction, question = heard
    assert (question, [f'"{topic}"' in instruction for topic in TOPICS]) == ("purple?", [True] * 3)
