"""Labels and sets of labels, in schemas and in scorers."""

import enum
from typing import Literal

import pydantic
import pytest

from ensembles import InvalidInputError
from ensembles.scoring.labels import enum_of, in_order, label_set, set_enum_of
from ensembles.scoring.scorers import scorer_for

Mood = enum.Enum("Mood", {"JOY": "joy", "FEAR": "fear"})
MOODS = ["joy", "fear"]


def schema(**fields):
    return pydantic.create_model("Answer", **{name: (kind, ...) for name, kind in fields.items()}).model_json_schema()


@pytest.mark.parametrize(
    ("given", "labels", "set_labels"),
    [
        (schema(mood=Mood), MOODS, None),
        (schema(mood=Mood | None), [*MOODS, None], None),
        (schema(mood=Mood | Literal["none"]), [*MOODS, "none"], None),
        (schema(mood=Mood | str), None, None),
        (schema(mood=Mood, urgent=bool), None, None),
        (schema(urgent=bool), [True, False], None),
        ({"oneOf": [{"const": 1}, {"const": True}]}, [1, True], None),
        ({"allOf": [{"type": "string"}, {"$ref": "#/$defs/a"}], "$defs": {"a": {"enum": MOODS}}}, MOODS, None),
        ({"$ref": "#"}, None, None),
        (schema(moods=list[Mood]), None, MOODS),
        (schema(moods=set[Mood] | None), None, MOODS),
        (schema(moods=list[str]), None, None),
        (schema(ticks=list[bool]), None, None),
        (None, None, None),
    ],
)
def test_the_labels_of_a_schema(given, labels, set_labels):
    assert (enum_of(given), set_enum_of(given)) == (labels, set_labels)


@pytest.mark.parametrize(
    ("value", "labels"),
    [(["b", "a", "b"], {"a", "b"}), ('{"tags": [1]}', {"1"}), ("[]", set()), ("a", None), ([{"a": 1}], None)],
)
def test_label_set(value, labels):
    assert label_set(value) == labels


def test_only_arrays_of_an_enum_lose_their_order():
    part = pydantic.create_model("Part", moods=(list[Mood] | None, ...))
    nested = schema(parts=list[part], words=list[str])
    value = {"parts": [{"moods": ["joy", "fear", "joy"]}, {"moods": None}], "words": ["b", "a"]}
    ordered = {"parts": [{"moods": ["fear", "joy"]}, {"moods": None}], "words": ["b", "a"]}
    assert in_order(value, nested) == ordered
    scorer = scorer_for(None, [value], nested)
    assert scorer.read(value) == scorer.read(ordered)
    assert (scorer.score(value, ordered), scorer.score(value, {**ordered, "words": ["a", "b"]})) == (1, 0.5)
    assert scorer_for(None, [value]).score(value, ordered) == 0.5


@pytest.mark.parametrize(
    ("output", "expected", "score"),
    [('{"moods": ["b", "a", "a"]}', ["a", "b"], 1), (["a"], ["a", "b"], 2 / 3), ("[]", [], 1), ("none", [], 0)],
)
def test_the_set_scorer(output, expected, score):
    scorer = scorer_for(None, [expected], schema(moods=list[Mood]))
    assert scorer.name == "set"
    assert scorer.score(output, expected) == pytest.approx(score)
    assert scorer.is_right(score) == (score == 1)


def test_a_set_must_be_a_list():
    with pytest.raises(InvalidInputError, match=r"'joy, fear'\. Write a JSON list"):
        scorer_for("set", ["joy, fear"])


@pytest.mark.parametrize(
    ("answers", "name"),
    [
        (["3.1", "3.10", "3.2"], "exact"),
        (["007", "7"], "exact"),
        (["3.1", "3.10", "other"], "exact"),
        (["1,200", "1200", "4.50", "5", "5.0", "0.5", "0", None], "number"),
        (["4.5", "4.50", *map(str, range(50))], "number"),
    ],
)
def test_codes_are_told_from_amounts(answers, name):
    scorer = scorer_for(None, answers)
    assert scorer.name == name
    assert scorer.score(answers[0], answers[1]) == (name == "number")
