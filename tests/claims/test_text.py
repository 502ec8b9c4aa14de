import pytest

from ensembles.claims.silence import gives_up
from ensembles.claims.split import split
from ensembles.text.language import OTHER, language_of
from ensembles.text.leaves import dotted, leaves
from ensembles.text.sentences import sentences


@pytest.mark.parametrize(
    "sentence",
    [
        "The footbridge over the Orrin was designed by Mara\nLindqvist and opened to walkers in the spring of\n1998.",
        "Moss slows erosion, as Holm et al. (2019) showed on Mt. Orrin.",
        "The load limit, shown in Fig. 3, is approx. 40 kg for each shelf.",
        "**Refunds take 14 days.**",
        "Refunds take 14 days. [1][2]",
    ],
)
def test_a_sentence_stays_whole(sentence):
    assert sentences(f"It is so. {sentence} **Nothing** else.") == ["It is so.", sentence, "**Nothing** else."]


def test_a_german_ordinal_ends_no_sentence():
    assert sentences("Es war im 19. Jahrhundert. Gut.", "de") == ["Es war im 19. Jahrhundert.", "Gut."]


def test_only_statements_are_claims():
    reply = (
        "Hello! Great question.\n\n## Returns\n\nHere is how it works:\n\n1. **Refunds** take 14 days [2].\n"
        "2. According to the passages, shipping is free\n\nThe documents do not mention fees. Anything else? "
        "I hope this helps!"
    )
    found = split(reply)
    assert [(one.said, one.cited) for one in found] == [("Refunds take 14 days.", (2,)), ("shipping is free", ())]
    assert all(reply[slice(*one.span)] == one.text for one in found)


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "I don't know.",
        "The answer is unknown.",
        "I apologize. The documents do not say who built it, only that it is old.",
        "I\N{RIGHT SINGLE QUOTATION MARK}m sorry, but I couldn't find that in the passages.",
        "Unable to answer based on given passages.",
        "Es tut mir leid. Dazu gibt es keine Informationen.",
        {"answer": None},
    ],
)
def test_giving_up(reply):
    assert gives_up(reply)


@pytest.mark.parametrize(
    "reply",
    [
        "No.",
        "No information is shared with third parties.",
        "The data does not include refunds.",
        "I'm sorry, but gift cards cannot be returned.",
        "It opened in 1998. The text does not say who built it.",
        "It opened in 1998, but the text does not say who built it.",
        "The text does not give a day, but it opened in 1998.",
        "The police have no information on the driver.",
    ],
)
def test_an_answer_is_no_giving_up(reply):
    assert not gives_up(reply, "It opened in 1998. The police have no information on the driver.")


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("Who may take it?", "en"),
        ("Mara Lindqvist", "en"),
        ("Wer darf Zorvex nehmen?", "de"),
        ("¿Cuál es la dosis para los niños?", "es"),
        ("Quelle est la dose pour les enfants ?", "fr"),
        ("儿童的剂量是多少", OTHER),
        ("Dzieci nie mogą przyjmować tego leku", OTHER),
    ],
)
def test_language(text, language):
    assert language_of(text) == language


def test_leaves_have_paths():
    found = leaves({"items": [{"price": 3}], "note": None})
    assert [(dotted(path), leaf) for path, leaf in found] == [("items[0].price", 3), ("note", None)]
