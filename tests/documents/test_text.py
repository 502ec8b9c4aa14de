"""Silence, sentences and quotes."""

import pytest

from ensembles.deciding.passages.silence import is_silence
from ensembles.deciding.passages.sources import quote


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "None",
        "Not specified.",
        "I don\N{RIGHT SINGLE QUOTATION MARK}t know.",
        "The context provided does not explicitly mention the builder.",
        "The year is not given in the provided text.",
        "There is no information about that. It opened in 1998.",
        "I am sorry, I cannot provide that information.",
    ],
)
def test_silence(reply):
    assert is_silence(reply, "The bridge opened in 1998.")


@pytest.mark.parametrize(
    "reply",
    ["No", "The warranty does not include screens.", "Unknown", "In 1998. The text does not say by whom."],
)
def test_answers_that_only_look_like_silence(reply):
    assert not is_silence(reply, "The cause of the fire is unknown.")


def test_a_word_that_merely_occurs_in_the_passages_does_not_excuse_a_whole_sentence():
    assert is_silence("The text does not say.", "None of this text is about that.")


@pytest.mark.parametrize(
    ("text", "answer", "question", "sentence"),
    [
        ("It is old. Dr. J. Reed built it. It stands.", "Reed", "Who built it?", "Dr. J. Reed built it."),
        (
            "Kell grew in 1998. The bridge opened in 1998.",
            "1998",
            "When was the bridge new?",
            "The bridge opened in 1998.",
        ),
        ("It costs 3.50 a day. It costs 3 a night.", "3", "What does it cost?", "It costs 3 a night."),
        ("桥很长。它由林建造。", "林", "谁建造了桥", "它由林建造。"),
    ],
)
def test_the_quote_is_the_sentence_that_holds_the_answer(text, answer, question, sentence):
    assert quote(text, answer, question) == sentence
