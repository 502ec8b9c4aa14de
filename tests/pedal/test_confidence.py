"""Confidence without labels."""

import math

import pytest

from ensembles import LowConfidenceError, Pedal
from ensembles.members import FakeMember
from tests.support.fakes import call_text

TOOL = {"name": "f", "parameters": {"type": "object", "properties": {"a": {"type": "integer"}}}}


def coin(p):
    return FakeMember({"heads": p, "tails": 1 - p}, tokens=["heads", "tails"])


def test_a_lone_voter_is_surer_the_likelier_its_tokens_are_and_never_surer_than_they():
    chances = [0.51, 0.7, 0.9, 0.99]
    confidences = [Pedal(coin(chance)).ask("?").confidence for chance in chances]
    assert confidences == sorted(set(confidences))
    assert all(0 < confidence <= chance for confidence, chance in zip(confidences, chances, strict=True))
    assert Pedal(FakeMember("heads")).ask("?").confidence == 1
    assert Pedal(coin(0.99), min_confidence=0.9).ask("?").text == "heads"
    with pytest.raises(LowConfidenceError):
        Pedal(coin(0.51), min_confidence=0.9).ask("?")


def test_the_order_of_the_voters_does_not_matter():
    voters = [coin(0.9), coin(0.6), coin(0.2)]
    decisions = [Pedal(voters[turn:] + voters[:turn]).ask("?") for turn in range(3)]
    assert {(decision.text, round(decision.confidence, 9)) for decision in decisions} == {
        ("heads", round(decisions[0].confidence, 9))
    }


def test_a_voter_that_agrees_raises_confidence_and_one_that_differs_lowers_it():
    alone, backed, opposed = (Pedal([coin(0.8), coin(0.8), *more]).ask("?") for more in ([], [coin(0.8)], [coin(0.2)]))
    assert opposed.confidence < alone.confidence < backed.confidence < 1


def test_worked_replies_that_agree_are_not_doubted_for_their_wording():
    def worked(steps):
        return FakeMember({f"{word} {steps}, and so on for a while. The answer is 18.": 0.25 for word in "abcd"})

    assert Pedal([worked("times two"), worked("doubled")], min_confidence=0.9).ask("How many?").confidence == 1


def test_the_tokens_of_a_call_count_and_those_of_a_thought_do_not():
    torn = FakeMember({call_text("f", '{"a": 1}'): 0.6, call_text("f", '{"a": 2}'): 0.4})
    assert min(Pedal(torn).ask("?", tools=[TOOL]).answer.logprobs) == pytest.approx(math.log(0.6))
    assert Pedal(FakeMember({"<think>a</think>yes": 0.5, "<think>b</think>yes": 0.5})).ask("?").confidence == 1


def test_a_threshold_of_1_passes_what_all_gave():
    assert Pedal([coin(0.6), coin(0.6)], min_confidence=1).ask("?").confidence < 1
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


def test_a_threshold_of_1_passes_what_all_gave_from_passages_too():
    passages = ["Lindqvist built the bridge.", "Berg built the mill."]
    agreed = Pedal([FakeMember("Lindqvist"), FakeMember("Lindqvist")], min_confidence=1)
    assert agreed.ask("Who built the bridge?", context=passages).text == "Lindqvist"
    with pytest.raises(LowConfidenceError):
        agreed.replace(models=[FakeMember("Lindqvist"), FakeMember("Berg")]).ask("Who built it?", context=passages)
