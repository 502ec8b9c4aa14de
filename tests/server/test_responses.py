"""What the official client gets from /v1/responses."""

import json
import math
import typing

import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent, response_create_params
from pydantic import BaseModel, TypeAdapter

from ensembles import MemberUnavailableError, PToco
from ensembles.members import FakeMember
from ensembles.server.responses.body import ResponsesBody
from tests.server.test_faults import Failing
from tests.support.fakes import call_text
from tests.support.serving import WEATHER, serving

FLAT_WEATHER = {"type": "function", **WEATHER["function"]}
CLOCK = {"type": "function", "name": "clock"}
OSLO, ROME = (call_text("weather", json.dumps({"city": city})) for city in ("Oslo", "Rome"))
REPLIES = {
    "Sunny": "It is sunny.",
    "Two cities": f"<think>Both.</think>Looking.{OSLO}\n{ROME}",
    "Either": {OSLO: 0.7, call_text("clock"): 0.2, "Neither": 0.1},
    "Object": '{"city": "Zürich", "people": 443037}',
    "Coin": {"heads": 0.6, "tails": 0.4},
    "Silence": "",
    "Grouped": call_text("b__clock"),
}
EVENT = TypeAdapter(ResponseStreamEvent)


class City(BaseModel):
    city: str
    people: int


@pytest.fixture(scope="module")
def api():
    member = FakeMember(lambda prompt: next((reply for cue, reply in REPLIES.items() if cue in prompt), "Paris."))
    with PToco([member]) as ensemble, serving(ensemble) as api:
        api.prompts, api.responses = member.prompts, api.client.responses
        yield api


def events_of(api, **fields):
    """Each is checked against OpenAI's own schema."""
    events = []
    for lines in api.http.post("/v1/responses", json={"stream": True, **fields}).text.strip().split("\n\n"):
        name, data = lines.split("\n")
        events.append(EVENT.validate_json(data.removeprefix("data: "), strict=True))
        assert name == f"event: {events[-1].type}"
    assert [event.sequence_number for event in events] == list(range(len(events)))
    return events


def test_a_response_is_the_chats_reply_in_openais_schema(api):
    messages = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hi"}]
    chat = api.chat.create(model="m", messages=messages)
    body = api.http.post("/v1/responses", json={"instructions": "Be brief", "input": "Hi"}).text
    response = Response.model_validate_json(body, strict=True)
    assert api.prompts[-1] == "system:\nBe brief\nuser:\nHi\nassistant:\n"
    assert (response.output_text, response.status, response.model) == ("Paris.", "completed", "ensemble")
    assert (response.usage.input_tokens, response.usage.output_tokens) == (chat.usage.prompt_tokens, 6)
    assert (response.agreement, response.dropped, response.store) == (1, [], False)


def test_a_stream_opens_and_closes_each_item_in_turn(api):
    events = events_of(api, input="Two cities", tools=[FLAT_WEATHER])
    steps = [event.type.removeprefix("response.") for event in events if not event.type.endswith("_text.delta")]
    reasoning, text = (
        ["output_item.added", "content_part.added", f"{kind}_text.done", "content_part.done", "output_item.done"]
        for kind in ("reasoning", "output")
    )
    call = ["output_item.added", "function_call_arguments.delta", "function_call_arguments.done", "output_item.done"]
    assert steps == ["created", "in_progress", *reasoning, *text, *call, *call, "completed"]
    response = events[-1].response
    assert (events[0].response.output, response.usage.output_tokens_details.reasoning_tokens) == ([], len("Both."))
    assert [event.item for event in events if event.type == "response.output_item.done"] == response.output
    deltas = [event for event in events if event.type.endswith(".delta")]
    written = ["".join(event.delta for event in deltas if event.item_id == item.id) for item in response.output]
    assert written == ["Both.", "Looking.", '{"city": "Oslo"}', '{"city": "Rome"}']


def test_calls_and_their_results_make_the_same_prompt_as_in_a_chat(api):
    question = [{"role": "user", "content": "Two cities"}]
    message = api.chat.create(model="m", messages=question, tools=[WEATHER]).choices[0].message
    results = [{"role": "tool", "tool_call_id": call.id, "content": "Sunny"} for call in message.tool_calls]
    api.chat.create(model="m", messages=[*question, message, *results], tools=[WEATHER])
    expected = api.prompts[-1]

    with api.responses.stream(model="m", input=question, tools=[FLAT_WEATHER]) as stream:
        streamed = stream.get_final_response()
    for response in (streamed, api.responses.create(input=question, tools=[FLAT_WEATHER])):
        first, second = response.output[2:]
        results = [
            {"type": "function_call_output", "call_id": first.call_id, "output": "Sunny"},
            {
                "type": "function_call_output",
                "call_id": second.call_id,
                "output": [{"type": "input_text", "text": "Sunny"}],
            },
        ]
        api.prompts.clear()
        answer = api.responses.create(input=[*question, *response.output, *results], tools=[FLAT_WEATHER])
        assert (answer.output_text, api.prompts[-1]) == ("It is sunny.", expected)
    assert len(api.responses.create(input=question, tools=[FLAT_WEATHER], parallel_tool_calls=False).output) == 3


@pytest.mark.parametrize(
    ("choice", "called"),
    [
        ("required", "weather"),
        (CLOCK, "clock"),
        ({"type": "allowed_tools", "mode": "required", "tools": [CLOCK]}, "clock"),
    ],
)
def test_tool_choice(api, choice, called):
    response = api.responses.create(input="Either", tools=[FLAT_WEATHER, CLOCK], tool_choice=choice)
    assert [item.name for item in response.output] == [called]


def test_an_object_is_parsed_and_a_cut_one_is_incomplete(api):
    assert api.responses.parse(input="Object", text_format=City).output_parsed == City(city="Zürich", people=443037)
    assert '"people"' in api.prompts[-1]
    last = events_of(api, input="Object", text={"format": {"type": "json_object"}}, max_output_tokens=7)[-1]
    assert (last.type, last.response.incomplete_details.reason) == ("response.incomplete", "max_output_tokens")
    assert (last.response.output_text, last.response.output[0].status) == ('{"city"', "incomplete")


def test_an_empty_reply_is_an_empty_message(api):
    (message,) = events_of(api, input="Silence")[-1].response.output
    assert (message.type, message.content[0].text) == ("message", "")


def test_logprobs(api):
    response = api.responses.create(input="Coin", include=["message.output_text.logprobs"], top_logprobs=2)
    first = response.output[0].content[0].logprobs[0]
    assert {top.token: math.exp(top.logprob) for top in first.top_logprobs} == pytest.approx({"h": 0.6, "t": 0.4})


def test_a_stream_that_fails_ends_as_a_failed_response_and_the_client_raises_it():
    member = Failing(MemberUnavailableError("down"), after=2)
    with serving(PToco([member])) as api:
        *_, error, last = events_of(api, input="Hi")
        assert (error.type, error.code, last.type) == ("error", "member_unavailable", "response.failed")
        failed = last.response
        assert (failed.status, failed.error.code, failed.output_text) == ("failed", "server_error", "Pa")
        member.left = 2
        stream = api.client.responses.create(input="Hi", stream=True)
        with pytest.raises(openai.APIError, match="unavailable"):
            list(stream)


def test_a_response_has_the_fields_that_open_responses_requires(api):
    given = {"metadata": {"a": "b"}, "top_p": 0.5, "prompt_cache_key": "k", "tools": [CLOCK]}
    response = api.http.post("/v1/responses", json={"input": "Hi", "tool_choice": "none", **given}).json()
    expected = given | {"tools": [CLOCK | {"description": None, "parameters": None, "strict": None}]}
    expected |= {"temperature": 0, "presence_penalty": 0, "frequency_penalty": 0, "top_logprobs": 0}
    expected |= {"truncation": "disabled", "background": False, "service_tier": "default", "tool_choice": "none"}
    expected |= dict.fromkeys(["previous_response_id", "max_tool_calls", "safety_identifier"])
    assert {name: response[name] for name in expected} == expected
    assert (response["completed_at"] >= response["created_at"], set(response["reasoning"])) == (
        True,
        {"effort", "summary"},
    )


def test_codex_calls_a_tool_in_a_namespace(api):
    tools = [{"type": "namespace", "name": name, "description": f"In {name}.", "tools": [CLOCK]} for name in ("a", "b")]
    asked = {"tools": [*tools, {"type": "web_search", "external_web_access": False}], "client_metadata": {"turn": "1"}}
    asked |= {"reasoning": {"summary": "auto"}, "include": ["reasoning.encrypted_content"], "store": False}
    question = [{"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Grouped"}]}]
    response = events_of(api, input=question, **asked)[-1].response
    (call,) = response.output
    assert (call.namespace, call.name, [tool.name for tool in response.tools]) == ("b", "clock", ["a", "b"])
    assert "In b." in api.prompts[-1]

    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Sunny"}
    answer = events_of(api, input=[*question, call.model_dump(), result], **asked)[-1].response
    assert (answer.output_text, "b__clock" in api.prompts[-1].partition("Grouped")[2]) == ("It is sunny.", True)


def test_every_field_of_the_official_client_has_been_decided_on():
    decided = {*ResponsesBody.model_fields, *ResponsesBody.WITHOUT_BEARING, *ResponsesBody.REFUSED}
    assert set(typing.get_type_hints(response_create_params.ResponseCreateParamsStreaming)) - decided == set()


def test_fields_that_change_nothing_are_accepted(api):
    idle = {"store": True, "background": False, "truncation": "disabled", "include": ["reasoning.encrypted_content"]}
    idle |= {"reasoning": {"effort": "none"}, "text": {"verbosity": "medium"}, "previous_response_id": None}
    assert api.responses.create(input="Hi", **idle).output_text == "Paris."


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id .* whole conversation"),
        ({"conversation": "conv_1"}, "conversation .* stores nothing"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "store to false"),
        ({"input": [{"id": "msg_1"}]}, "store to false"),
        ({"input": [{"type": "web_search_call"}]}, "web_search_call"),
        ({"input": [{"type": "reasoning"}]}, "input"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "input_image"),
        ({"input": []}, "input"),
        ({"background": True}, "background"),
        ({"truncation": "auto"}, "truncation"),
        ({"reasoning": {"effort": "high"}}, "reasoning.effort"),
        ({"text": {"verbosity": "high"}}, "text.verbosity"),
        ({"text": {"format": {"type": "yaml"}}}, "yaml"),
        ({"tools": [{"type": "web_search"}]}, "type 'web_search'"),
        ({"tools": [FLAT_WEATHER], "tool_choice": CLOCK}, "tool_choice 'clock'"),
        ({"max_output_tokens": 8193}, "max_output_tokens is at most 8192"),
        ({"extra_body": {"n": 2}}, "Invalid n"),
    ],
)
def test_what_cannot_be_honoured_is_named(api, fields, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        api.responses.create(**{"input": "Hi", "stream": True, **fields})
