"""Confidence without labels."""

import math

import pytest

from ensembles import LowConfidenceError, Pedal
from ensembles.deciding.combiners.paraphrases import say_the_same
from ensembles.deciding.combiners.tokens import WEIGHTS
from ensembles.members import FakeMember
from tests.support.fakes import call_text

TOOL = {"name": "f", "parameters": {"type": "object", "properties": {"a": {"type": "integer"}}}}


def coin(p):
    return FakeMember({"heads": p, "tails": 1 - p}, tokens=["heads", "tails"])


def test_a_lone_voter_is_as_sure_as_its_tokens():
    exponent = WEIGHTS["lowest"] + WEIGHTS["total"]  # only one token is in doubt
    assert Pedal(coin(0.51)).ask("?").confidence == pytest.approx(0.51**exponent)
    assert Pedal(coin(0.99), min_confidence=0.9).ask("?").text == "heads"
    with pytest.raises(LowConfidenceError):
        Pedal(coin(0.51), min_confidence=0.9).ask("?")


def test_the_tokens_of_a_call_count_and_those_of_a_thought_do_not():
    torn = FakeMember({call_text("f", '{"a": 1}'): 0.6, call_text("f", '{"a": 2}'): 0.4})
    assert min(Pedal(torn).ask("?", tools=[TOOL]).answer.logprobs) == pytest.approx(math.log(0.6))
    assert Pedal(FakeMember({"<think>a</think>yes": 0.5, "<think>b</think>yes": 0.5})).ask("?").confidence == 1


def test_agreement_raises_confidence_and_a_threshold_of_1_passes_what_all_gave():
    alone, both = Pedal(coin(0.6)).ask("?"), Pedal([coin(0.6), coin(0.6)], min_confidence=1).ask("?")
    assert alone.confidence < both.confidence < 1
    for voters in ([coin(0.99)], [coin(0.99), coin(0.99), coin(0.01)]):
        with pytest.raises(LowConfidenceError):
            Pedal(voters, min_confidence=1).ask("?")


def test_replies_that_are_cut_off_count_half():
    voters = [FakeMember(f"It weighs {weight} kg.") for weight in (1, 2, 3)]
    with pytest.raises(LowConfidenceError) as raised:
        Pedal(voters, max_tokens=5, min_confidence=1).ask("?")
    assert raised.value.decision.confidence == 0.5


def test_an_enum_has_probabilities_and_free_text_has_none():
    member = FakeMember({'"yes"': 0.8, '"no"': 0.2})
    assert Pedal(member).ask("?", json_schema={"enum": ["yes", "no"]}).probabilities == pytest.approx(
        {"yes": 0.8, "no": 0.2}
    )
    assert Pedal(member).ask("?").probabilities is None


def test_paraphrases_are_votes_for_one_answer():
    replies = ["Lyon.", "Paris", "The capital of France is Paris."]
    decision = Pedal([FakeMember(reply) for reply in replies]).ask("What is the capital of France?")
    assert (decision.decided_by, decision.confidence, "Paris" in decision.text) == ("majority", 2 / 3, True)


@pytest.mark.parametrize(
    ("first", "second", "question", "same"),
    [
        ("Paris is the capital of France.", "The capital of France is Paris!", "What is the capital of France?", True),
        ("Court 4 is booked for 18:00.", "I have now booked court 4 for you for 18:00.", "Book a court.", True),
        ("72", "The answer is **72**.", "What is 8 times 9?", True),
        ("It isn't open.", "It is not open", "Is it open?", True),
        ("Court 4 is booked.", "Court 5 is booked.", "Book a court.", False),
        ("It is 1.5", "It is 15", "?", False),
        ("It is -3", "It is 3", "?", False),
        ("Anna signed it.", "Berit signed it.", "Who signed it?", False),
        ("Anna was late.", "Anna and Berit were late.", "What of Anna and Berit?", False),
        ("It is safe.", "It isn't safe.", "Is it not safe?", False),
        ("It is safe.", "It is rarely safe.", "Tell me.", False),
        ("Oslo", "Bergen is wetter than Oslo", "Which is wetter than the other, Oslo or Bergen?", False),
        ("Anna beat Berit in 1990.", "Berit beat Anna in 1990.", "Did Anna beat Berit?", False),
        ("the dog bit the man", "the man bit the dog", "What happened?", False),
        ("I owe you 5", "You owe me 5", "?", False),
        ("Take vitamin A", "Take vitamin", "?", False),
        ("a + b", "a - b", "?", False),
    ],
)
def test_paraphrases(first, second, question, same):
    assert say_the_same(first, second, question) == say_the_same(second, first, question) == same


def test_a_threshold_of_1_passes_what_all_gave_from_passages_too():
    passages = ["Lindqvist built the bridge.", "Berg built the mill."]
    agreed = Pedal([FakeMember("Lindqvist"), FakeMember("Lindqvist")], min_confidence=1)
    assert agreed.ask("Who built the bridge?", context=passages).text == "Lindqvist"
    with pytest.raises(LowConfidenceError):
        agreed.replace(models=[FakeMember("Lindqvist"), FakeMember("Berg")]).ask("Who built it?", context=passages)
