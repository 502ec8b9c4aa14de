import json

import jsonschema
import pytest

from ensembles import IncompleteOutputError, InvalidInputError, PToco
from ensembles.members import FakeMember
from tests.support.fakes import call_text
from tests.support.tiny import tiny_member

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"name": "weather", "parameters": CITY}, {"type": "function", "function": {"name": "now"}}]
ZURICH = call_text("weather", '{"city": "Zürich </tool_call>"}')


def ask(text, **options):
    ensemble = PToco([FakeMember(text), FakeMember(text, tokens=["<tool_call>", ">\n{"])])
    chunks = list(ensemble.stream("Q", **{"tools": TOOLS, **options}))
    assert "".join(chunk.text for chunk in chunks) == chunks[-1].reply.text
    return chunks[-1].reply


def called(reply):
    return [(call.name, call.arguments) for call in reply.tool_calls]


def test_parallel_calls_after_text():
    reply = ask(f"Let me see. {ZURICH}\n{call_text('now')}")
    assert called(reply) == [("weather", {"city": "Zürich </tool_call>"}), ("now", {})]
    assert (reply.text, reply.finish_reason) == ("Let me see. ", "tool_calls")
    assert len({call.id for call in reply.tool_calls}) == 2
    assert len(ask(f"{ZURICH}\n{ZURICH}", parallel_tool_calls=False).tool_calls) == 1


@pytest.mark.parametrize(
    ("choice", "text", "names"),
    [("auto", "No need.", []), ("none", ZURICH, []), ("any", ZURICH, ["weather"]), ("now", "No need.", ["now"])],
)
def test_tool_choice(choice, text, names):
    assert [call.name for call in ask(text, tool_choice=choice).tool_calls] == names


def test_a_call_once_begun_is_made_valid():
    assert called(ask(call_text("weather", '{"town": oops'))) == [("weather", {"city": ""})]


@pytest.mark.parametrize("max_tokens", [20, 55, len(ZURICH.encode()) - 1])
def test_a_cut_off_call_is_never_delivered(max_tokens):
    reply = ask(ZURICH, max_tokens=max_tokens)
    assert (reply.text, reply.tool_calls, reply.finish_reason) == ("", [], "length")
    with pytest.raises(IncompleteOutputError, match="max_tokens"):
        ask(ZURICH, max_tokens=max_tokens, tool_choice="any")


def test_a_call_inside_reasoning_is_only_reasoning():
    reply = ask("<think>maybe <tool_call> hm</think>\nNo.")
    assert (reply.reasoning, reply.text, reply.tool_calls) == ("maybe <tool_call> hm", "No.", [])


def test_with_tools_and_a_schema_either_may_come():
    assert ask(ZURICH, json_schema=CITY).finish_reason == "tool_calls"
    assert json.loads(ask('{"city": "<tool_call>"}', json_schema=CITY).text) == {"city": "<tool_call>"}


def test_a_thought_that_no_member_will_end_is_closed():
    reply = ask("<think>hm")
    assert (reply.reasoning, reply.text, reply.finish_reason) == ("hm", "", "stop")


def test_a_thinking_member_may_reason_before_its_json():
    member = FakeMember('<think>hm</think>\n{"city": "Oslo"}')
    member.vocabulary.template = "<think>"
    reply = PToco([member]).generate("Q", json_schema=CITY)
    assert (reply.reasoning, reply.text) == ("hm", '{"city": "Oslo"}')


def test_json_comes_even_when_members_want_only_whitespace():
    assert ask("{" + " \n" * 500, tools=None, json_schema=CITY).text == '{ \n "city": ""}'


@pytest.mark.parametrize(("options", "cause"), [({"max_tokens": 12}, "max_tokens"), ({"stop": "sl"}, "stop string")])
def test_partial_json_is_an_error(options, cause):
    with pytest.raises(IncompleteOutputError, match=cause):
        ask('{"city": "Oslo"}', tools=None, json_schema=CITY, **options)


def test_a_cut_off_number_is_an_error_too():
    with pytest.raises(IncompleteOutputError):
        ask("12345", tools=None, json_schema={"type": "integer"}, max_tokens=3)
    assert ask("123", tools=None, json_schema={"const": 123}, max_tokens=3).text == "123"


@pytest.mark.parametrize("rule", ["prefix", "byte_mean"])
@pytest.mark.parametrize("seed", range(3))
def test_random_models_cannot_leave_the_schema(seed, rule):
    fields = {
        "größe": {"type": "integer", "minimum": 3, "maximum": 40},
        "kind": {"enum": ["猫", "dog"]},
        "tags": {"type": "array", "items": {"type": "string", "maxLength": 4}, "minItems": 1, "maxItems": 2},
    }
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    ensemble = PToco([tiny_member(seed=seed), tiny_member(kind="sentencepiece", seed=seed + 9)], rule=rule)
    value = json.loads(ensemble.generate("Q", json_schema=schema, max_tokens=150).text)
    assert jsonschema.Draft202012Validator(schema).is_valid(value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"json_schema": {"type": "array", "items": {"$ref": "#"}, "minItems": 1}}, "fits no value"),
        ({"json_schema": {"properties": 3}}, "not a JSON Schema"),
        (
            {"tools": [{"name": "f", "parameters": {"properties": {"a": False}, "required": ["a"]}}]},
            "tool 'f' fits no value",
        ),
        ({"tools": [{"name": "f", "parameters": "text"}]}, "parameters"),
        ({"tools": [{"description": "nameless"}]}, 'needs a "name"'),
        ({"tools": [{"name": "f", "parameters": {"type": "array"}}]}, "of an object"),
        ({"tools": TOOLS * 2}, "share a name"),
        ({"tool_choice": "wether"}, "Did you mean 'weather'"),
        ({"tools": None, "tool_choice": "any"}, "needs tools"),
    ],
)
def test_refused_up_front(options, message):
    with pytest.raises(InvalidInputError, match=message):
        ask("", **options)


def test_a_schema_may_extend_another():
    extended = {"allOf": [{"$ref": "#/$defs/city"}, {"properties": {"n": {"const": 1}}, "required": ["n"]}]}
    schema = {"type": "array", "items": extended, "$defs": {"city": CITY}}
    assert ask('[{"city": "Oslo", "n": 1}]', tools=None, json_schema=schema).text == '[{"city": "Oslo", "n": 1}]'
