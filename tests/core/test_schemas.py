"""The schemas that people have are taken, finished values are checked, and limits hold."""

import functools
import json
from datetime import datetime

import pytest
from pydantic import AwareDatetime, NaiveDatetime, create_model

from ensembles import InvalidInputError
from ensembles.chat.schemas import Schema, checking, schema_of
from tests.core.test_schema_grammar import PAIR, TEXT, WHOLE, admits, finish, record

DRAFT4, DRAFT7 = (f"http://json-schema.org/draft-0{number}/schema#" for number in (4, 7))


def violation(schema, value):
    return Schema.of(schema, "The schema").violation(value)


def chain(length, link):
    definitions = {f"d{index}": link({"$ref": f"#/$defs/d{index + 1}"}) for index in range(length)}
    return {"$ref": "#/$defs/d0", "$defs": {**definitions, f"d{length}": WHOLE}}


@pytest.mark.parametrize(
    ("schema", "good", "bad", "reason"),
    [
        (record(a={"uniqueItems": True}), {"a": [1, 2]}, {"a": [1, 1]}, "[1, 1] has non-unique elements (at '$.a')"),
        ({"not": {"required": ["a"]}}, {"b": 1}, {"a": 1}, "should not be valid"),
        ({"oneOf": [WHOLE, {"minimum": 3}]}, 2, 4, "valid under each"),
        ({"if": {"minimum": 3}, "then": {"multipleOf": 0.01}}, 19.99, 19.999, "not a multiple of 0.01"),
        ({"pattern": r"^(?!x)\p{L}+$"}, "ü", "x", "does not match"),
        ({"contains": {"const": 1}}, [2, 1], [2], "does not contain"),
        ({"dependencies": {"a": ["b"]}}, {"a": 1, "b": 1}, {"a": 1}, "'b' is a required property"),
        ({"dependentSchemas": {"a": record(b=TEXT)}}, {"b": 1}, {"a": 1, "b": 1}, "not of type 'string'"),
        ({"patternProperties": {r"^\p{Lu}": WHOLE}, "additionalProperties": False}, {"Ü": 1}, {"ü": 1}, "not allowed"),
        ({"allOf": [PAIR], "unevaluatedProperties": False}, {"b": 1}, {"b": 1, "c": 1}, "not allowed (at '$.c')"),
        ({"prefixItems": [TEXT], "unevaluatedItems": False}, ["a"], ["a", "b"], "Unevaluated items"),
        ({"format": "date"}, "2024-02-29", "2023-02-29", "not a valid date"),
        ({"$schema": DRAFT4, "maximum": 3, "exclusiveMaximum": True}, 2, 3, "maximum of 3"),
        ({"$schema": DRAFT7, "$ref": "#/definitions/a", "definitions": {"a": WHOLE}, "maximum": 0}, 1, "", "integer"),
        ({"$ref": "#/$defs/a~1b%20c", "$defs": {"a/b c": WHOLE}, "maximum": 0}, 0, 1, "maximum of 0"),
        ({"$ref": "#here", "$defs": {"a": {"$anchor": "here", **WHOLE}}}, 1, "", "integer"),
        ({"$id": "urn:a", "items": {"$ref": "urn:b"}, "$defs": {"b": {"$id": "urn:b", **WHOLE}}}, [1], [""], "integer"),
        ({"$schema": DRAFT4, "id": "a.json", **record(id=WHOLE, a={"$ref": "a.json"})}, {"a": {}}, {"a": 1}, "object"),
        ({"$ref": "#/components/schemas/a", "components": {"schemas": {"a": WHOLE}}}, 1, "", "integer"),
        ({"items": {"$ref": "#a"}, "definitions": {"a": {"$id": "#a", **WHOLE}}}, [1], [""], "integer"),
        ({"$ref": DRAFT7}, {"type": "string"}, {"type": 3}, "at '$.type'"),
        (record(a={"$ref": "other.json"}), {}, {"a": 1}, "'other.json', which is never fetched"),
        ({**TEXT, "description": None, "enum": None, "examples": 3, "x-mine": {"type": "?"}}, "", 1, "string"),
    ],
)
def test_a_finished_value_is_checked(schema, good, bad, reason):
    assert admits(schema, json.dumps(good))
    assert violation(schema, good) is None
    assert reason in violation(schema, bad)


@pytest.mark.parametrize(
    ("kind", "local", "zoned"), [(datetime, True, True), (AwareDatetime, False, True), (NaiveDatetime, True, False)]
)
def test_a_class_says_whether_a_time_has_a_zone(kind, local, zoned):
    schema = schema_of(create_model("Event", at=(kind, ...)))
    assert admits(schema, '{"at": "2026-03-01T09:30:00"}') == local
    assert admits(schema, '{"at": "2026-03-01T09:30:00+01:00"}') == zoned


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        ({"properties": 3}, "is not a JSON Schema: properties is 3"),
        ({"type": "dict"}, "is not a JSON Schema: type is 'dict'"),
        ({"anyOf": ["text"]}, "'text' stands where a schema should"),
        ({"minLength": -1}, "minLength is -1"),
        ({"pattern": "("}, "no regular expression"),
        ({"pattern": "((a{999}){999}){999}"}, "pattern of more than"),
        ({"const": "\ud800"}, "is not JSON"),
        ({"$ref": "#/$defs/absent"}, "which it does not contain"),
        (record(["a"], a={"$ref": "other.json"}), "never fetched"),
        ({"$ref": "#"}, "leads back to itself"),
        ({"type": "array", "items": {"$ref": "#"}, "minItems": 1}, "fits no value"),
        (record(["a"], a={"$ref": "#"}), "fits no value"),
        ({**WHOLE, "minimum": 1.2, "maximum": 1.8}, "fits no value"),
        ({**TEXT, "pattern": "^a$", "minLength": 2}, "fits no value"),
        ({"allOf": [TEXT, WHOLE]}, "fits no value"),
        (functools.reduce(lambda inner, _: record(a=inner), range(400), {}), "nested more than 128"),
        (chain(1000, dict), "chains more than 64"),
        ({"anyOf": [{}] * 20_000}, "more than 20,000 subschemas"),
        ({"description": "a" * 4_000_000}, "longer than 4,000,000"),
    ],
)
def test_refused_with_the_reason(schema, reason):
    with pytest.raises(InvalidInputError, match=f"^The schema .*{reason}"):
        Schema.of(schema, "The schema")


def test_a_file_that_a_reference_names_is_not_read(tmp_path):
    (path := tmp_path / "a.json").write_text("{}")
    with pytest.raises(InvalidInputError, match="never fetched"):
        Schema.of({"$ref": path.as_uri()}, "The schema")


def test_a_long_chain_of_objects_is_enforced_near_its_start():
    schema = chain(5000, lambda inner: record(a=inner))
    assert [admits(schema, text) for text in ('{"a": {"a": {}}}', '{"a": {"a": 1}}')] == [True, False]


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({**WHOLE, "minimum": 10**4000}, 10**4000),
        ({**WHOLE, "multipleOf": 999_999_937, "minimum": 1}, 999_999_937),
        ({"enum": [[n, {"a": n}] for n in range(5000)]}, [7, {"a": 7}]),
    ],
    ids=["bound", "step", "enum"],
)
def test_what_would_overwhelm_the_grammar_is_left_to_the_check(schema, value):
    assert admits(schema, json.dumps(value))
    assert violation(schema, 1)


def test_products_of_choices_are_left_to_the_check():
    schema = {"type": "object", "allOf": [{"anyOf": [record([f"a{n}"]), record([f"b{n}"])]} for n in range(9)]}
    assert admits(schema, json.dumps({f"b{n}": 1 for n in range(9)}))
    assert "not valid under any" in violation(schema, json.loads(finish(schema)))


def test_a_check_that_would_not_end_is_a_violation(monkeypatch):
    monkeypatch.setattr(checking, "_SECONDS", 0.05)
    assert "too intricate" in violation(chain(28, lambda inner: {"allOf": [inner, inner]}), 1)
    assert "too intricate" in violation({"pattern": "^(a|aa)+$"}, "a" * 200 + "!")


def test_an_equal_schema_is_compiled_once():
    assert Schema.of(record(a=TEXT), "One") is Schema.of(record(a=TEXT), "Other")
