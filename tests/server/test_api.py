"""What the official client gets from a served PToco."""

import json
import math
import typing

import openai
import pytest
from openai.types import Completion, completion_create_params
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.chat import completion_create_params as chat_params
from pydantic import BaseModel

from ensembles import PToco
from ensembles.members import FakeMember
from ensembles.server import bodies
from tests.support.fakes import call_text
from tests.support.serving import WEATHER, asking, serving

CLOCK = {"type": "function", "function": {"name": "clock"}}
OSLO, ROME = (call_text("weather", json.dumps({"city": city})) for city in ("Oslo", "Rome"))
REPLIES = {
    "Sunny": "It is sunny.",
    "Two cities": f"{OSLO}\n{ROME}",
    "Either": {OSLO: 0.7, call_text("clock"): 0.2, "Neither": 0.1},
    "Object": '{"city": "Zürich", "people": 443037}',
    "Think": "<think>Hmm.</think>Four.",
    "Coin": {"heads": 0.6, "tails": 0.4},
    "Twice": {"é!": 1.0},
}


class City(BaseModel):
    city: str
    people: int


@pytest.fixture(scope="module")
def api():
    def reply(prompt):
        return next((reply for cue, reply in REPLIES.items() if cue in prompt), "Paris. Of course.")

    members = [FakeMember(reply, name="a", tokens=["Paris"]), FakeMember(reply, name="b", tokens=["Par"])]
    with PToco(members) as ensemble, serving(ensemble) as api:
        api.ensemble, api.prompts = ensemble, members[0].prompts
        yield api


def test_a_reply_is_the_ensembles_own_in_openais_schema(api):
    own = api.ensemble.generate("Hi")
    reply = ChatCompletion.model_validate(api.http.post("/v1/chat/completions", json=asking()).json(), strict=True)
    (choice,) = reply.choices
    assert (choice.message.content, choice.finish_reason, reply.model) == ("Paris. Of course.", "stop", "ensemble")
    assert (choice.agreement, choice.dropped) == (own.agreement, [])
    assert reply.usage.to_dict() == own.usage.openai_style()


def test_a_stream_is_the_same_reply(api):
    fields = asking(stream=True, stream_options={"include_usage": True})
    *events, done, _ = api.http.post("/v1/chat/completions", json=fields).text.split("\n\n")
    *chunks, last = [ChatCompletionChunk.model_validate_json(e.removeprefix("data: "), strict=True) for e in events]
    deltas = [chunk.choices[0].delta for chunk in chunks]
    assert (deltas[0].role, done, len({chunk.id for chunk in chunks})) == ("assistant", "data: [DONE]", 1)
    assert "".join(delta.content or "" for delta in deltas) == "Paris. Of course."
    assert [chunk.choices[0].finish_reason for chunk in chunks[-3:]] == [None, None, "stop"]
    assert (last.choices, last.usage) == ([], api.chat.create(**asking()).usage)
    assert all(chunk.choices for chunk in api.chat.create(**asking(stream=True)))


def test_roles_parts_stops_and_lengths(api):
    parts = [{"type": "text", "text": "One"}, {"type": "text", "text": "Two"}]
    messages = [{"role": "developer", "content": "Be brief"}, {"role": "user", "content": parts, "name": "ann"}]
    assert api.chat.create(model="gpt-4o", messages=messages, stop=".").choices[0].message.content == "Paris"
    assert api.prompts[-1] == "system:\nBe brief\nuser:\nOne\nTwo\nassistant:\n"
    for limit in ("max_tokens", "max_completion_tokens"):
        (choice,) = api.chat.create(**asking("Coin", **{limit: 3})).choices
        assert (choice.message.content, choice.finish_reason) == ("hea", "length")


def test_calls_come_whole_and_through_the_streaming_helper_and_their_results_go_back(api):
    question = asking("Two cities", tools=[WEATHER])
    with api.chat.stream(**question) as stream:
        done = [e.parsed_arguments for e in stream if e.type == "tool_calls.function.arguments.done"]
        (streamed,) = stream.get_final_completion().choices
    (whole,) = api.chat.create(**question).choices
    assert done == [json.loads(call.function.arguments) for call in whole.message.tool_calls]
    assert done == [{"city": "Oslo"}, {"city": "Rome"}]
    assert (streamed.finish_reason, whole.finish_reason, whole.message.content) == ("tool_calls", "tool_calls", None)
    for message in (whole.message, streamed.message):
        results = [{"role": "tool", "tool_call_id": call.id, "content": "Sunny"} for call in message.tool_calls]
        reply = api.chat.create(**question | {"messages": [*question["messages"], message, *results]})
        assert reply.choices[0].message.content == "It is sunny."
    assert len(api.chat.create(**question, parallel_tool_calls=False).choices[0].message.tool_calls) == 1


@pytest.mark.parametrize(
    ("choice", "called"),
    [
        ("required", "weather"),
        (CLOCK, "clock"),
        ({"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [CLOCK]}}, "clock"),
    ],
)
def test_tool_choice(api, choice, called):
    reply = api.chat.create(**asking("Either", tools=[WEATHER, CLOCK], tool_choice=choice))
    assert [call.function.name for call in reply.choices[0].message.tool_calls] == [called]


def test_an_object_is_parsed_and_a_cut_one_ends_with_length(api):
    reply = api.chat.parse(**asking("Object"), response_format=City)
    assert reply.choices[0].message.parsed == City(city="Zürich", people=443037)
    with pytest.raises(openai.LengthFinishReasonError) as cut:
        api.chat.parse(**asking("Object"), response_format=City, max_tokens=7)
    assert (cut.value.completion.choices[0].message.content, cut.value.completion.usage.completion_tokens) == (
        '{"city"',
        7,
    )
    assert (cut.value.completion.choices[0].agreement, cut.value.completion.choices[0].dropped) == (None, None)
    described = {"name": "x", "description": "A large town", "schema": City.model_json_schema()}
    api.chat.create(**asking("Object"), response_format={"type": "json_schema", "json_schema": described})
    assert "A large town" in api.prompts[-1]


def test_json_mode_shows_no_schema(api):
    reply = api.chat.create(**asking("Object"), response_format={"type": "json_object"})
    assert reply.choices[0].message.content == REPLIES["Object"]
    assert "a JSON object" in api.prompts[-1]
    assert "type" not in api.prompts[-1]


def test_reasoning_is_apart_from_the_answer(api):
    with api.chat.stream(**asking("Think"), stream_options={"include_usage": True}) as stream:
        replies = [stream.get_final_completion(), api.chat.create(**asking("Think"))]
    assert {(r.choices[0].message.reasoning_content, r.choices[0].message.content) for r in replies} == {
        ("Hmm.", "Four.")
    }
    assert [reply.usage.completion_tokens_details.reasoning_tokens for reply in replies] == [len("Hmm.")] * 2


@pytest.mark.parametrize(
    "turn", [{"refusal": "No"}, {"content": None, "refusal": "No"}, {"content": [{"type": "refusal", "refusal": "No"}]}]
)
def test_an_earlier_refusal_is_shown_as_text(api, turn):
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", **turn}, {"role": "user", "content": "Why?"}]
    api.chat.create(model="m", messages=messages)
    assert api.prompts[-1] == "user:\nHi\nassistant:\nNo\nuser:\nWhy?\nassistant:\n"


def test_n_choices_have_successive_seeds_and_count_the_prompt_once(api):
    own = [api.ensemble.generate("Coin", temperature=1, seed=seed) for seed in range(3, 11)]
    fields = asking("Coin", temperature=1, seed=3, n=8)
    with api.chat.stream(**fields) as stream:
        streamed, whole = stream.get_final_completion(), api.chat.create(**fields)
    for reply in (streamed, whole):
        assert {c.index: c.message.content for c in reply.choices} == dict(enumerate(one.text for one in own))
    assert {one.text for one in own} == {"heads", "tails"}
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (own[0].usage.input_tokens, 40)
    assert {choice.message.content for choice in api.chat.create(**fields, top_p=0).choices} == {"heads"}


def test_logprobs(api):
    fields = asking("Coin", logprobs=True, top_logprobs=2)
    with api.chat.stream(**fields) as stream:
        replies = [stream.get_final_completion(), api.chat.create(**fields)]
    for reply in replies:
        entries = reply.choices[0].logprobs.content
        assert "".join(entry.token for entry in entries) == "heads"
        assert {top.token: math.exp(top.logprob) for top in entries[0].top_logprobs} == pytest.approx(
            {"h": 0.6, "t": 0.4}
        )
    old = api.client.completions.create(model="m", prompt="Coin", logprobs=2).choices[0].logprobs
    assert (old.tokens, old.text_offset, set(old.top_logprobs[0])) == (list("heads"), [0, 1, 2, 3, 4], {"h", "t"})
    assert old.token_logprobs[0] == pytest.approx(math.log(0.6))
    assert api.client.completions.create(model="m", prompt="Twice", logprobs=0).choices[0].logprobs.text_offset[-1] == 1
    assert api.client.completions.create(model="m", prompt="Coin", logprobs=False).choices[0].logprobs is None


def test_completions_continue_text_and_tokens_as_an_evaluation_harness_sends_them(api):
    texts = ["Q: Coin<|turn|>", "Q: Where?"]
    tokens = [api.ensemble.tokenize(text, raw=True) for text in texts]
    fields = {"model": "org/tokenizer", "max_tokens": 256, "temperature": 0, "seed": 1234}
    fields["stop"] = ["Q:", "</s>", "<|end|>", "\n\n", "."]
    for prompt in (texts, tokens):
        body = api.http.post("/v1/completions", json={"prompt": prompt, **fields}).json()
        reply = Completion.model_validate(body, strict=True)
        assert [(choice.index, choice.text) for choice in reply.choices] == [(0, "heads"), (1, "Paris")]
        assert (set(api.prompts[-2:]), reply.usage.prompt_tokens) == ({"Q: Coin", "Q: Where?"}, sum(map(len, tokens)))
    chunks = api.client.completions.create(prompt=tokens[1], echo=True, stream=True, **fields)
    assert "".join(chunk.choices[0].text for chunk in chunks) == "Q: Where?Paris"


@pytest.mark.parametrize(
    ("body", "module"), [(bodies.ChatBody, chat_params), (bodies.CompletionBody, completion_create_params)]
)
def test_every_field_of_the_official_client_has_been_decided_on(body, module):
    decided = {*body.model_fields, *body.WITHOUT_BEARING, *body.REFUSED}
    assert set(typing.get_type_hints(module.CompletionCreateParamsStreaming)) - decided == set()


def test_fields_that_change_nothing_are_accepted(api):
    idle = {"user": "ann", "store": True, "metadata": {"a": "b"}, "logit_bias": {}, "modalities": ["text"]}
    idle |= {"reasoning_effort": "none"}
    idle |= {"stop": None, "tools": [], "tool_choice": "auto", "n": None, "response_format": {"type": "text"}}
    assert api.chat.create(**asking(**idle)).choices[0].message.content == "Paris. Of course."


@pytest.mark.parametrize(
    "fields",
    [
        {"logit_bias": {"5": 100}},
        {"reasoning_effort": "high"},
        {"web_search_options": {}},
        {"functions": [{"name": "f"}]},
        {"temprature": 1},
        {"temperature": -1},
        {"top_logprobs": 2},
        {"n": 17},
        {"max_tokens": 8193},
        {"max_completion_tokens": 8193},
        {"stop": list(map(str, range(65)))},
        {"tools": [{"type": "custom", "custom": {"name": "f"}}]},
        {"tool_choice": {"type": "function", "function": "f"}},
        {"variables": {"context": "x"}},
        {"messages": []},
        {"messages": [{"role": "assistant", "content": None, "function_call": {"name": "f", "arguments": "{}"}}]},
        {"prompt": "x", "suffix": "y"},
        {"prompt": "x", "best_of": 3},
        {"prompt": "x", "logprobs": 1, "echo": True},
        {"prompt": [10**6]},
        {"prompt": ["x"] * 129},
    ],
    ids=lambda fields: list(fields)[-1],
)
def test_a_field_that_cannot_be_honoured_is_named(api, fields):
    path, body = ("/v1/completions", fields) if "prompt" in fields else ("/v1/chat/completions", asking(**fields))
    response, name = api.http.post(path, json=body), list(fields)[-1]
    assert (response.status_code, response.json()["error"]["param"]) == (400, name)
    assert name in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}]}, "image_url"),
        ({"response_format": {"type": "yaml"}}, "response_format"),
        ({"tools": [WEATHER], "tool_choice": CLOCK}, "tool_choice 'clock'"),
    ],
)
def test_bad_input_has_its_status_even_for_a_stream(api, fields, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        api.chat.create(**asking(stream=True, **fields))


@pytest.mark.parametrize(
    "content", [b"", b"[]", b"{", b"\xff", b"[" * 10**5, b'{"prompt": []}', b'{"top_p": NaN}'], ids=len
)
def test_a_malformed_body(api, content):
    response = api.http.post("/v1/completions", content=content, headers={"Content-Type": "application/json"})
    assert (response.status_code, response.json()["error"]["type"]) == (400, "invalid_request_error")


def test_a_form_and_a_body_that_is_too_large(api):
    assert api.http.post("/v1/completions", content='{"prompt": "x"}').status_code == 400
    with pytest.raises(openai.APIStatusError) as caught:
        api.chat.create(**asking("x" * 4 * 2**20))
    assert (caught.value.status_code, caught.value.code) == (413, "request_too_large")
    parts, headers = iter([b" " * 2**20] * 5), {"Content-Type": "application/json"}
    assert api.http.post("/v1/completions", content=parts, headers=headers).status_code == 413


def test_models_and_unknown_routes(api):
    assert [model.id for model in api.client.models.list()] == [api.client.models.retrieve("ensemble").id]
    with pytest.raises(openai.NotFoundError, match="only model here"):
        api.client.models.retrieve("org/other")
    with pytest.raises(openai.NotFoundError, match="/v1/chat/completions"):
        api.client.embeddings.create(model="ensemble", input="x")
    assert api.http.get("/v1/completions").status_code == 405
