"""The grammar admits what fits a schema, however it is spelt, and little else."""

import json
import operator
import random

import jsonschema
import pytest

from ensembles import EnsembleError, PToco
from ensembles.chat.grammar import Grammar
from ensembles.chat.schemas import Property, Schema
from ensembles.members import FakeMember
from tests.support import instances
from tests.support.fakes import call_text

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def grammar(schema, **options):
    compiled = Schema.of(schema, "The schema", **options)
    return Grammar("\n".join([f"start: {compiled.rule}", *compiled.definitions]))


def admits(schema, text, **options):
    rules, ranking = grammar(schema, **options), [(text.encode(), 1.0)]
    if rules.restrict(ranking) != ranking:
        return False
    rules.read(text.encode())
    return rules.complete


def finish(schema, text=""):
    """What comes of `text` when no member proposes anything more."""
    rules, written = grammar(schema), text.encode()
    rules.read(written)
    while not rules.complete and len(written) < 1000:
        rules.read(more := rules.last_resort())
        written += more
    return written.decode()


@pytest.mark.parametrize("seed", range(4))
def test_any_spelling_of_a_value_that_fits_is_admitted(seed):
    rng = random.Random(seed)
    for _ in range(50):
        schema, value = instances.record(rng, definitions := {})
        schema["$defs"] = definitions
        text = instances.spell(rng, value, rng.choice(instances.SPACINGS))
        assert json.loads(text) == value
        assert admits(schema, text), (schema, text)
        assert Schema.of(schema, "The schema").violation(value) is None


@pytest.mark.parametrize("seed", range(12))
def test_a_member_gets_back_the_value_that_it_writes(seed):
    rng = random.Random(seed)
    schema, value = instances.record(rng, definitions := {})
    schema["$defs"] = definitions
    text = instances.spell(rng, value, instances.SPACINGS[seed % len(instances.SPACINGS)])
    as_json, as_call = (PToco([FakeMember(reply, window=10**6)]) for reply in (text, call_text("f", text)))
    assert json.loads(as_json.generate("Q", json_schema=schema, max_tokens=9999).text) == value
    reply = as_call.generate("Q", tools=[{"name": "f", "parameters": schema}], max_tokens=9999)
    assert [call.arguments for call in reply.tool_calls] == [value]


@pytest.mark.parametrize("keyword", ["minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"])
def test_bounds_are_exact(keyword):
    holds = {"mi": operator.ge, "ma": operator.le}[keyword.lower().removeprefix("exclusive")[:2]]
    sizes = [0, 1, 0.5, 1.5, 1.55, 9, 10, 99.9, 100, 1e-7, 2.5e-7, 1e-5, 1e16, 1.5e16, 2**63, 1.7e308]
    numbers = [sign * size for size in sizes for sign in (1, -1)]
    for bound in numbers:
        schema = {"type": "number", keyword: bound}
        fitting = [n for n in numbers if holds(n, bound) and (n != bound or keyword.islower())]
        assert [n for n in numbers if admits(schema, json.dumps(n))] == fitting, bound


PAIR = record(["b"], a=TEXT, b=WHOLE)
EITHER = {**record(a=TEXT, b=TEXT), "oneOf": [{"required": ["a"]}, {"required": ["b"]}]}
CONDITIONAL = {**record(a=TEXT), "if": {"required": ["a"]}, "then": {"properties": {"b": TEXT}}}


@pytest.mark.parametrize(
    ("schema", "admitted", "refused"),
    [
        (PAIR, ['{"b": 1, "a": ""}', '{"b":1}'], ['{"a": ""}', '{"b": 1, "b": 1}', '{"b": 1, "c": 1}', '{"b": 1,}']),
        (PAIR, ['{\n"b": 1\n}'], ['{\n\n"b": 1}', '{     "b": 1}', '{"b": 1.0}', '{"b": 01}']),
        (
            {**PAIR, "additionalProperties": TEXT},
            ['{"c": "", "b": 1}'],
            ['{"b": 1, "\\u0062": ""}', '{"b": 1, "c": 1}'],
        ),
        (
            {**PAIR, "patternProperties": {"^x-": WHOLE}},
            ['{"x-y": 1, "b": 1}'],
            ['{"b": 1, "x-y": ""}', '{"b": 1, "y": 1}'],
        ),
        ({"propertyNames": {"enum": ["a", "b"]}}, ['{"b": 1, "a": 2}'], ['{"c": 1}', '{"a": 1, "a": 1}']),
        ({"propertyNames": {"maxLength": 1}, "minProperties": 1}, ['{"b": 1}'], ['{"bb": 1}', "{}"]),
        ({**record(a=TEXT, b=TEXT), "maxProperties": 1}, ['{"b": ""}', "{}"], ['{"a": "", "b": ""}']),
        ({**record(a=TEXT, b=TEXT), "minProperties": 2}, ['{"a": "", "b": ""}'], ['{"b": ""}']),
        (record(a=False, b=TEXT), ['{"b": ""}'], ['{"a": ""}']),
        ({"allOf": [PAIR, record(["c"], c=TEXT, b={"maximum": 3})]}, ['{"c": "", "b": 3}'], ['{"c": "", "b": 4}']),
        (EITHER, ['{"a": ""}', '{"b": ""}'], ["{}"]),
        ({**record(a=PAIR), "if": {}, "then": record(a=record(c=TEXT))}, ['{"a": {"c": "", "b": 1}}'], ['{"c": ""}']),
        ({"anyOf": [record(a=TEXT), record(b=TEXT)]}, ['{"b": ""}'], ['{"a": "", "b": ""}']),
        (CONDITIONAL, ['{"b": "", "a": ""}'], ['{"c": ""}']),
        (TEXT, ['"\\ud83d\\uDE00\\/"'], ['"\\ud83d"', '"\\ude00"', '"\\x41"', '"\n"']),
        ({**TEXT, "maxLength": 1}, ['"\\ud83d\\ude00"'], ['"\\n\\n"']),
        ({**TEXT, "pattern": "^a|b$"}, ['"ax"', '"x\\u0062"'], ['"xa"', '"bx"', '"\\"a"']),
        ({**TEXT, "pattern": "^(^a$|^b$)$"}, ['"a"'], []),
        ({**TEXT, "pattern": r"^\w+$"}, ['"Zoë"', '"猫"'], ['"a b"']),
        ({**TEXT, "pattern": r"^(?<x>\u{1F600})\cJ[^]$"}, ['"😀\\n\\n"'], ['"😀\\n"']),
        ({**TEXT, "format": "date"}, ['"2000-02-29"'], ['"1900-02-29"', '"2023-04-31"']),
        ({**TEXT, "format": "time"}, ['"09:30:00"', '"09:30:00-05:00"'], ['"24:00:00"']),
        ({**TEXT, "format": "duration"}, ['"P1DT1.5S"', '"P2W"'], ['"P"', '"PT"']),
        ({**TEXT, "format": "email"}, ['"a.b+c@d-e.org"'], ['"a"', '"a@b@c"']),
        ({**TEXT, "format": "ipv6"}, ['"::1"', '"fe80::1:2"', '"1:2:3:4:5:6:7:8"'], ['"1::2::3"']),
        ({"type": "number"}, ["-0.0", "1E5", "2.50e-07", "1e+22"], ["1.", ".5", "1e999"]),
        ({"type": "number", "minimum": 18, "maximum": 65}, ["65.00"], ["2.5e1"]),
        ({**WHOLE, "multipleOf": 5, "minimum": 0}, ["15"], ["16", "-5"]),
        ({**TEXT, "enum": ["a", "bb", 1], "maxLength": 1}, ['"a"'], ['"bb"', "1"]),
        ({"items": [TEXT, WHOLE], "additionalItems": False, "minItems": 1}, ['[""]', '["", 1]'], ["[]", '["", 1, 1]']),
        ({"items": WHOLE, "minItems": 2, "maxItems": 3}, ["[1,2]", "[1,2,3]"], ["[1]", "[1,2,3,4]"]),
        ({"type": "array", "maxItems": 0}, ["[]"], ["[1]"]),
        ({**WHOLE, "minimum": 1, "exclusiveMinimum": True}, ["2"], ["1"]),
        ({**TEXT, "enum": ["a"], "nullable": True}, ['"a"', "null"], ['"b"']),
        (record(a={**TEXT, "required": True}), ['{"a": ""}'], ["{}"]),
    ],
)
def test_keywords(schema, admitted, refused):
    assert [text for text in admitted + refused if admits(schema, text)] == admitted


def test_a_number_out_of_range_is_not_rescued_by_an_exponent():
    share = {"type": "number", "minimum": 0, "maximum": 1}
    assert grammar(share).restrict([(b"8", 0.5), (b"1", 0.25), (b"0", 0.25)]) == [(b"1", 0.5), (b"0", 0.5)]
    assert grammar({"items": share}).restrict([(b"[1.6", 0.5), (b"[1.0", 0.5)]) == [(b"[1.0", 1.0)]
    assert grammar(share).restrict([(b"8", 1.0)]) == [(b"8", 1.0)]


def test_half_an_escape_and_more_padding_get_no_vote():
    rules = grammar(record(a={"enum": ["x"]}))
    rules.read(b'{"a": ')
    assert rules.restrict([(b" null", 0.5), (b'"\\n', 0.25), (b'"x', 0.25)]) == [(b'"', 0.5), (b'"x', 0.5)]


@pytest.mark.parametrize("schema", [{"enum": ["exit"]}, {"type": "string", "pattern": "^[a-z]+$"}])
def test_a_backslash_is_no_way_out_of_a_word_that_does_not_fit(schema):
    rules = grammar(schema)
    rules.read(b'"e')
    assert rules.restrict([(b"7", 0.5), (b"\\", 0.25), (b"x", 0.25)]) == [(b"x", 1.0)]
    assert rules.restrict([(b"\\", 0.75), (b"x", 0.25)]) == [(b"\\", 0.75), (b"x", 0.25)]


@pytest.mark.parametrize("schema", [TEXT, {"enum": ["eü"]}, {"enum": ["e😀"]}, {"enum": ["e\t"]}])
def test_a_backslash_keeps_its_vote_where_an_escape_is_usual(schema):
    rules = grammar(schema)
    rules.read(b'"e')
    assert rules.restrict([(b"\0", 0.5), (b"\\", 0.5)]) == [(b"\\", 1.0)]


def test_a_step_that_takes_too_long_fails_its_request(monkeypatch):
    monkeypatch.setattr("ensembles.chat.grammar._STEP_SECONDS", -1)
    with pytest.raises(EnsembleError, match="too ambiguous"):
        admits(TEXT, '""')


def test_an_object_of_any_size_takes_any_order():
    names = [f"p{index}" for index in range(150)]
    schema = record(names[100:], **dict.fromkeys(names, WHOLE))
    assert admits(schema, json.dumps(dict.fromkeys(reversed(names), 1)))
    assert not admits(schema, json.dumps(dict.fromkeys(names[:-1], 1)))


def test_no_listed_properties_is_any_object_but_no_arguments():
    assert admits(record(), '{"a": 1}')
    assert admits(record(inputs=record()), '{"inputs": {"a": 1}}', arguments=True)
    assert [text for text in ("{}", '{"a": 1}', "1") if admits({"properties": {}}, text, arguments=True)] == ["{}"]


@pytest.mark.parametrize(
    ("begun", "whole"),
    [
        ("", '{"tz": 0}'),
        ('{"t', '{"tz": 0}'),
        ('{"ta": "x ', '{"ta": "x ", "tz": 0}'),
        ('{"a": {', '{"a": {"tz": 0}, "tz": 0}'),
    ],
)
def test_the_last_resort_makes_up_no_optional_value(begun, whole):
    assert finish(record(["tz"], a={"$ref": "#"}, ta=TEXT, tz=WHOLE), begun) == whole


@pytest.mark.parametrize(
    "schema",
    [
        {**TEXT, "pattern": "^a+b+c$"},
        {**TEXT, "format": "email"},
        {"anyOf": [{"type": "array", "items": {"$ref": "#"}, "minItems": 1}, {"type": "null"}]},
        record(["a"], a=record(b=TEXT)),
    ],
)
def test_the_last_resort_comes_to_an_end(schema):
    assert jsonschema.Draft202012Validator(schema).is_valid(json.loads(finish(schema)))


def test_schemas_share_a_grammar_and_give_rules_for_properties():
    first = Schema.of(record(["a"], a={"enum": ["x", None]}, b=PAIR), "One", arguments=True)
    second = Schema.of(PAIR, "Other", arguments=True)
    assert first.properties["a"] == Property(first.properties["a"].rule, True, {"string", "null"}, ("x", None))
    assert (first.properties["b"].types, first.properties["b"].choices) == ({"object"}, None)
    start = f'start: {first.properties["b"].rule} "+" {second.rule}'
    rules = Grammar("\n".join([start, *dict.fromkeys(first.definitions + second.definitions)]))
    rules.read(b'{"b": 1}+{"b": 2}')
    assert rules.complete
