import pytest

from ensembles.fitting.labels import Labels, earned_by
from ensembles.rows.files import Row
from tests.learning.traffic import TOPICS, questions, topic_of

UNLIKE = questions(40, topics=["fees"])


def learned(answer, asked=UNLIKE, offered=(), form="{}", **columns):
    """Whether the answer is a label once these questions have been given it, among ordinary traffic."""
    rows = [Row(form.format(question), topic_of(question), "") for question in questions(90, seed=1)]
    rows += [Row(form.format(question), answer, "", columns) for question in asked]
    return answer in Labels(offered, earned_by(rows))


@pytest.mark.parametrize(
    "answer", ["fees", "extra_charge", "NOT_SPAM", "Yes", "Tariff", "needs a person", {"team": "fees", "urgent": True}]
)
def test_a_short_plain_answer_to_many_unlike_questions_is_a_label(answer):
    assert learned(answer)


@pytest.mark.parametrize(
    "answer",
    [
        "Anna",
        "ask Anna Berg",
        "Анна",
        "$25",
        "twenty euros",
        "4471",
        "3",
        "SAVEBIG",
        "order_48213",
        "anna@acme.example",
        "acme.example",
        "12 Elm Street",
        "comes on monday",
        "your parcel has left",
        "send it to the dock behind the old grey mill",
        {"team": "fees", "owner": "Anna"},
        {"Anna": True},
        '["fees", 4471]',
        'For Anna: ```json ["card"]```',
    ],
)
def test_an_answer_that_is_long_or_belongs_to_one_person_or_moment_is_none_however_often_it_was_given(answer):
    assert not learned(answer)


def test_a_name_is_known_in_lower_case_by_how_the_questions_write_it():
    assert not learned("anna", [f"{question} says Anna" for question in UNLIKE])


@pytest.mark.parametrize(
    "asked",
    [
        UNLIKE[:20],
        [f"what is my password {word}" for words in TOPICS.values() for word in words.split()],
        [f"{question} customer 48213" for question in UNLIKE],
    ],
    ids=["twenty times", "in much the same words", "under one id"],
)
def test_one_customer_makes_no_label(asked):
    assert not learned("swordfish", asked)


def test_one_tenant_makes_no_label():
    assert not learned("swordfish", tenant="acme")


@pytest.mark.parametrize("answer", ["gold", "in_transit", "positive", {"tier": "gold"}])
@pytest.mark.parametrize("lookups", [["which {} am I on", "is my {}", "show me {}"], ["status of {}", "where is {}"]])
def test_a_fact_about_the_asker_is_no_label_but_the_topic_of_such_questions_is(answer, lookups):
    subjects = [question.removeprefix("my ").replace("n0x", f"{700 + n} x") for n, question in enumerate(UNLIKE)]
    asked = [lookups[number % len(lookups)].format(subject) for number, subject in enumerate(subjects)]
    assert not learned(answer, asked)
    assert learned("fees", asked)


def test_among_dozens_of_labels_a_few_questions_make_one_only_of_a_word_that_they_use():
    def asked(answer, used):
        return [Row(f"{used} {one}{one} {one}{answer[::-1]}", answer, "") for one in "abcdefgh"]

    rows = [row for one in "abcdefghijklmnopqrstuvwx" for row in asked(f"topic_{one}{one}", "about")]
    earned = earned_by([*rows, *asked("balance", "balances"), *asked("gold", "tier")])
    assert ("balance" in earned, "gold" in earned) == (True, False)


def test_a_chain_s_wording_around_every_question_does_not_make_them_alike():
    assert learned("fees", form="Read this ticket carefully, then name one team that should handle it: {}")


def test_an_answer_that_was_copied_from_a_document_is_none():
    assert not learned("dock north", document="Send it to dock north. " * 10)


@pytest.mark.parametrize(
    ("offered", "answer", "other"),
    [
        ({"system": "Answer P1, P2 or Tier Three."}, "tier three", "P4"),
        ({"system": "Name Hanna or Bo."}, "Hanna", "Anna"),
        ({"system": "Rate it from 1 to 5."}, "3", "6"),
        ({"json_schema": {"properties": {"Plan": {"enum": ["$10", "$25"]}}}}, {"Plan": "$25"}, {"Plan": "$40"}),
        ({"json_schema": {"type": "integer", "minimum": 0, "maximum": 4}}, "2", "7"),
        ({"json_schema": {"type": "integer", "minimum": 0, "maximum": 9999}}, "0", "7"),
        ({"tools": [{"name": "Refund"}]}, "Refund", "Refund Anna"),
    ],
)
def test_what_the_app_offers_is_a_label_at_once(offered, answer, other):
    assert (answer in Labels(offered), other in Labels(offered)) == (True, False)
