"""`second_opinions`."""

import threading

import pytest

from ensembles import InvalidInputError, LowConfidenceError, Pedal
from tests.cascades.models import down, rows, saying

TOOL = {"name": "pay", "parameters": {"type": "object", "properties": {"to": {}, "sum": {}}}}


def seconded(first, *opinions, question="Pay Anna or Bo 5 or 6.", **options):
    return Pedal(saying(first), second_opinions=list(map(saying, opinions)), **options).ask(question)


def pay(to, amount):
    return {"name": "pay", "arguments": {"to": to, "sum": amount}}


@pytest.mark.parametrize(
    ("answer", "near", "far", "options"),
    [
        ("Roald Amundsen got there in 1911.", "It was Amundsen, with four men.", "Robert Scott did it first.", {}),
        (
            {"to": "Anna", "sum": 5},
            {"to": "Anna", "sum": 6},
            {"to": "Bo", "sum": 6},
            {"json_schema": {"type": "object"}},
        ),
        (pay("Anna", 5), pay("Anna", 6), pay("Bo", 6), {"tools": [TOOL]}),
    ],
)
def test_the_first_model_answers_and_the_others_only_move_its_confidence(answer, near, far, options):
    panels = [(answer, answer), (answer, near), (answer, far), (near, far), (far, far)]
    decisions = [seconded(answer, *opinions, **options) for opinions in panels]
    confidences = [decision.confidence for decision in decisions]
    assert confidences == sorted(set(confidences), reverse=True) and confidences[0] == 1
    assert all(decision.informed and decision.selected == 0 and len(decision.calls) == 3 for decision in decisions)


def test_they_are_asked_at_the_same_time():
    barrier = threading.Barrier(3, timeout=10)
    first, *others = [lambda messages: str(barrier.wait() * 0) for _ in range(3)]
    assert Pedal(first, second_opinions=others).ask("?").confidence == 1


def test_a_threshold_applies():
    assert seconded("18", "The answer is 18.", "18", min_confidence=1).text == "18"
    with pytest.raises(LowConfidenceError):
        seconded("18", "18", "19", min_confidence=0.8)


def test_an_opinion_never_answers_and_one_that_is_down_informs_nothing():
    broken = down(ConnectionError("no route"))
    with pytest.raises(ConnectionError):
        Pedal(broken, second_opinions=saying("18"), max_attempts=1).ask("?")
    decision = Pedal(saying("18"), second_opinions=broken, max_attempts=1).ask("?")
    assert (decision.text, decision.confidence, decision.informed, len(decision.errors)) == ("18", 0.5, False, 1)


def test_they_are_kept_by_a_copy_and_refused_by_a_fit():
    pedal = Pedal(saying("18"), second_opinions=saying("19"))
    assert pedal.replace(system="Be brief.").ask("?").candidates == ["18", "19"]
    with pytest.raises(InvalidInputError, match="second_opinions"):
        pedal.fit(rows(range(50)))
