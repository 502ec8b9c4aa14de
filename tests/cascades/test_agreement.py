"""When cheap models answer, and when the dear one does."""

import json
import logging

import pytest

from ensembles import InvalidInputError, LowConfidenceError, Pedal
from tests.cascades.models import down, saying

SCHEMA = {"type": "object", "properties": {"note": {"type": "string"}, "total": {"type": "number"}}}
WEATHER = {
    "name": "weather",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}, "unit": {"default": "C"}}},
}


def ask(*replies, question="How many?", dear="Dear.", **options):
    return Pedal(list(map(saying, replies)), min_confidence=1, escalate_to=saying(dear), **options).ask(question)


def escalates(*replies, **options):
    return ask(*replies, **options).decided_by == "escalation"


def call(name="weather", **arguments):
    return {"name": name, "arguments": arguments}


def test_worked_answers_agree_in_prose_in_an_object_and_in_a_forced_call():
    steps = ["She has 9 left, and 9 * 2 = 18.", "7 are used, so 9 are sold."]
    schema = {"type": "object", "properties": {"reasoning": {"type": "string"}, "answer": {"type": "integer"}}}
    tool = {"tools": [{"name": "Sum", "parameters": schema}], "tool_choice": "Sum"}
    for last in (18, 19):
        objects = [{"reasoning": why, "answer": number} for why, number in zip(steps, (18, last), strict=True)]
        differ = last != 18
        assert escalates(*(f"{one['reasoning']} The answer is {one['answer']}." for one in objects)) == differ
        assert escalates(*objects, dear={"answer": 1}, json_schema=schema) == differ
        assert escalates(*(call("Sum", **one) for one in objects), dear=call("Sum", answer=1), **tool) == differ


@pytest.mark.parametrize(
    "reply",
    [
        "I do not know.",
        "The answer is unknown.",
        "I cannot assist with that request.",
        "Sorry, I can't help with that.",
        '{"answer": "I do not know"}',
        "",
    ],
)
def test_replies_that_give_up_are_no_sure_answer(reply):
    assert ask(reply, reply).text == ask(reply, "I don't know.").text == "Dear."
    assert Pedal([saying(reply), saying(reply)]).ask("?").confidence == 0


def test_a_label_that_reads_like_giving_up_is_an_answer():
    assert not escalates('"unknown"', '"unknown"', json_schema={"enum": ["known", "unknown"]})
    assert not escalates("None", "None")


def test_two_that_call_no_tool_agree_unless_their_answers_differ():
    assert not escalates(
        "I cannot do that with these tools.", "A weather service does not book any flights.", tools=[WEATHER]
    )
    assert escalates("That is 6 * 3. The answer is 18.", "The answer is 19.", tools=[WEATHER])
    assert escalates("Paris", "Lyon", tools=[WEATHER])
    assert escalates(*(f"The fee for a transfer abroad is ${fee} a payment." for fee in (5, 90)), tools=[WEATHER])
    assert escalates("It is sunny there, as it always is.", call(city="Oslo"), tools=[WEATHER])


def test_an_argument_that_is_left_out_has_its_default():
    asked = {"tools": [WEATHER], "question": "Weather in Oslo, in C or F?"}
    assert not escalates(call(city="Oslo"), call(city="Oslo", unit="C"), **asked)
    assert escalates(call(city="Oslo"), call(city="Oslo", unit="F"), **asked)


def test_the_checker_settles_what_words_cannot():
    asked = {"question": "What do I do?"}
    assert not escalates("Restart the router, then wait a while.", "Restart your router and wait a while.", **asked)
    assert escalates("Restart the router.", "Restart the router. Afterwards unplug every cable.", **asked)


def test_extract_answer_takes_the_names_of_fields_and_is_saved(tmp_path):
    replies, options = [{"note": "a", "total": 5}, {"note": "b", "total": 5.0}], {"json_schema": SCHEMA, "dear": {}}
    assert escalates(*replies, **options) and escalates(*replies, extract_answer=["total", "note"], **options)
    assert not escalates(*replies, extract_answer="total", **options)
    assert escalates({"note": "a"}, {"note": "b"}, extract_answer="total", **options)
    assert escalates(*(json.dumps(reply) for reply in replies), extract_answer=["total", "nte"])
    nested = [json.dumps({"order": {"id": 7, "gift": gift}}) for gift in (True, False)]
    Pedal(models := list(map(saying, nested)), extract_answer="order.id").save_config(tmp_path / "pedal.json")
    assert Pedal.from_config(tmp_path / "pedal.json", models=models).ask("?").confidence == 1
    with pytest.raises(InvalidInputError, match="Did you mean 'total'"):
        Pedal(models, json_schema=SCHEMA, extract_answer="totl")


def test_a_cascade_that_always_escalates_says_so_once(caplog):
    for second, warnings in (("Oslo", 0), ("Bergen", 1)):
        with caplog.at_level(logging.WARNING, "ensembles"):
            Pedal([saying("Oslo"), saying(second)], min_confidence=1, escalate_to=saying("Oslo")).ask_many(["?"] * 50)
        assert caplog.text.count("were escalated") == warnings


def test_the_dear_model_answers_when_the_cheap_ones_are_down_and_a_lasting_failure_is_logged(caplog):
    def pedal(error):
        return Pedal([down(error), down(error)], min_confidence=1, escalate_to=saying("Paris"), max_attempts=1)

    decision = pedal(ConnectionError("no route")).ask("?")
    assert (decision.text, len(decision.errors), caplog.text) == ("Paris", 2, "")
    refused = pedal(PermissionError("this key of the cheap ones is refused"))
    assert [refused.ask("?").text for _ in range(3)] == ["Paris"] * 3
    assert caplog.text.count("this key of the cheap ones is refused") == 1


def test_a_doubtful_answer_is_declined_or_raised_when_the_dear_model_is_down():
    torn = Pedal(
        [saying("Oslo"), saying("Bergen")], min_confidence=1, escalate_to=down(ConnectionError()), max_attempts=1
    )
    with pytest.raises((ConnectionError, LowConfidenceError)):
        torn.ask("?")
    declined = torn.replace(decline_with="Ask a person.").ask("?")
    assert (declined.text, declined.decided_by, declined.confidence) == ("Ask a person.", "declined", 0.5)


@pytest.mark.parametrize(
    ("first", "second", "share"), [("aB3x", "Ab3X", 0.5), ("/srv/A", "/srv/a", 0.5), ("Oslo", "oslo", 1)]
)
def test_case_counts_in_a_code_and_not_in_a_word(first, second, share):
    voters = [lambda messages: {"name": first}, lambda messages: {"name": second}]
    assert Pedal(voters, json_schema={"type": "object"}).ask("Which?").confidence == share
