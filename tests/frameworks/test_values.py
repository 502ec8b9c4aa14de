"""Tools, schemas and call options reach the core from both frameworks, and the right values come back."""

import asyncio
import math
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import pytest
from langchain.agents import create_agent
from langchain_core.exceptions import OutputParserException
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from llama_index.core import PromptTemplate
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.llms import ChatMessage
from llama_index.core.tools import FunctionTool
from pydantic import AwareDatetime, BaseModel, NaiveDatetime, create_model

import langchain_ensembles
from ensembles import IncompleteOutputError, InvalidInputError
from ensembles.errors import InvalidToolCallError
from ensembles.members import FakeMember
from langchain_ensembles import ChatPedal, ChatPToco
from llama_index.llms.ensembles import PedalLLM, PTocoLLM
from tests.support.fakes import call_text

PROMPT = PromptTemplate("Q")


class Node(BaseModel):
    name: str
    kids: list["Node"] = []


def chat(reply, **options):
    return ChatPToco([FakeMember(reply)], **options)


def llm(reply, **options):
    return PTocoLLM([FakeMember(reply)], **options)


def test_langchain_results_are_paired_with_their_calls():
    member, calls = FakeMember("ok"), [{"id": port, "name": "tide", "args": {"port": port}} for port in "AB"]
    results = [ToolMessage("second", tool_call_id="B"), ToolMessage("first", tool_call_id="A")]
    ChatPToco([member]).invoke([HumanMessage("Q"), AIMessage("", tool_calls=calls), *results])
    assert member.prompts[0].index("first") < member.prompts[0].index("second")


async def test_llama_index_results_are_paired_with_their_calls():
    second_is_done = asyncio.Event()

    async def tide(port: str) -> str:
        """High tide."""
        if port == "A":
            await second_is_done.wait()
            for _ in range(200):  # the agent's own steps need turns of the loop to record that result
                await asyncio.sleep(0)
        second_is_done.set()
        return f"tide at {port}"

    calls = "\n".join(call_text("tide", f'{{"port": "{port}"}}') for port in "AB")
    member = FakeMember(lambda prompt: "done" if "tide at" in prompt else calls)
    await FunctionAgent(tools=[tide], llm=PTocoLLM([member])).run("Q")
    assert member.prompts[-1].index("tide at A") < member.prompts[-1].index("tide at B")


def test_recursive_classes_are_enforced_at_every_depth():
    def script(name, template):
        good, bad = (template % f'{{"name": "a", "kids": [{{"name": "b", "kids": [{kid}]}}]}}' for kid in ("", "3"))
        return {call_text(name, bad): 0.7, call_text(name, good): 0.3}

    def plant(tree: Node) -> str:
        """Plant a tree."""

    tree = {"name": "a", "kids": [{"name": "b", "kids": []}]}
    assert llm(script("Node", "%s")).structured_predict(Node, PROMPT) == Node(**tree)
    assert chat(script("Node", "%s")).bind_tools([Node]).invoke("Q").tool_calls[0]["args"] == tree
    assert chat(script("Node", "%s")).with_structured_output(Node, method="function_calling").invoke("Q") == Node(
        **tree
    )
    nested = script("plant", '{"tree": %s}')
    for one in (plant, tool(plant)):
        assert chat(nested).bind_tools([one]).invoke("Q").tool_calls[0]["args"] == {"tree": tree}
    response = llm(nested).chat_with_tools([FunctionTool.from_defaults(plant)], "Q")
    assert response.message.blocks[-1].tool_kwargs == {"tree": tree}


def test_an_ordinary_tool_is_described_as_langchain_describes_it():
    class Place(BaseModel):
        """A place."""

        title: str

    def visit(place: Place, days: int = 1) -> str:
        """Visit a place.

        Args:
            place: Where to.
        """

    tools = [visit, tool("other")(visit), Place]
    assert chat("").bind_tools(tools).kwargs["tools"] == list(map(convert_to_openai_tool, tools))


@pytest.mark.parametrize(("kind", "zone"), [(datetime, None), (NaiveDatetime, None), (AwareDatetime, UTC)])
def test_only_an_aware_time_must_have_a_zone(kind, zone):
    def meet(at: kind) -> str:
        """Meet."""

    def script(name=None):
        texts = {'{"at": "2026-03-01T09:30:00"}': 0.7, '{"at": "2026-03-01T09:30:00Z"}': 0.3}
        return {call_text(name, text) if name else text: p for text, p in texts.items()}

    event = create_model("Event", at=(kind, ...))
    got = [
        chat(script()).with_structured_output(event).invoke("Q"),
        llm(script("Event")).structured_predict(event, PROMPT),
    ]
    got += [
        event(**chat(script("meet")).bind_tools([one]).invoke("Q").tool_calls[0]["args"]) for one in (meet, tool(meet))
    ]
    response = llm(script("meet")).chat_with_tools([FunctionTool.from_defaults(meet)], "Q")
    got.append(event(**response.message.blocks[-1].tool_kwargs))
    assert [one.at for one in got] == [datetime(2026, 3, 1, 9, 30, tzinfo=zone)] * 5


def test_forcing_a_tool_named_like_a_mode_is_refused():
    tools = [{"type": "function", "function": {"name": "none"}}]
    with pytest.raises(InvalidInputError, match="named 'none'"):
        chat("hi").bind_tools(tools, tool_choice=tools[0])


def test_everyday_types_do_not_stop_an_agent():
    def odd(file: Path, tags: set[str], scores: dict[Literal["a", "b"], int]) -> str:
        """Odd."""

    assert create_agent(chat("hi"), [odd]).invoke({"messages": "hello"})["messages"][-1].content == "hi"


TWICE = call_text("tag", '{"tags": ["x", "x"]}')


def tagger():
    ran = []

    def tag(tags: set[str]) -> str:
        """Tag it."""
        ran.append(tags)
        return "tagged"

    return tag, ran


@pytest.mark.parametrize("kind", [ChatPToco, ChatPedal])
async def test_a_call_that_breaks_its_schema_is_invalid_and_never_runs(kind):
    (tag, ran), member = tagger(), FakeMember(TWICE)
    model = kind([member]).bind_tools([tag])
    streams = [list(model.stream("Q")), [chunk async for chunk in model.astream("Q")]]
    for message in [model.invoke("Q"), await model.ainvoke("Q"), *(sum(rest, first) for first, *rest in streams)]:
        (call,) = message.invalid_tool_calls
        assert (message.tool_calls, call["name"]) == ([], "tag")
        assert "unique" in call["args"]
        assert call["args"].endswith('{"tags": ["x", "x"]}')
    for mode in ("values", "messages"):
        assert list(create_agent(kind([member]), [tag]).stream({"messages": "Q"}, stream_mode=mode))
    assert ran == []
    model.invoke([HumanMessage("Q"), message, ToolMessage("Try again.", tool_call_id=call["id"])])
    assert TWICE in member.prompts[-1]


def test_an_invalid_call_is_a_parsing_error_of_structured_output():
    model = chat(TWICE).with_structured_output(create_model("tag", tags=(set[str], ...)), method="function_calling")
    with pytest.raises(OutputParserException, match="unique"):
        model.invoke("Q")


async def test_an_invalid_call_is_an_error_in_llama_index():
    tag, ran = tagger()
    with pytest.raises(InvalidToolCallError, match=r"'tag'.*unique"):
        await FunctionAgent(tools=[tag], llm=llm(TWICE)).run("Q")
    assert ran == []


TREE = '{"name": "ab", "kids": []}'


async def test_langchain_streams_partial_objects_on_request():
    model = chat(TREE).with_structured_output(Node, stream_partial=True)
    growing = [{}, {"name": ""}, {"name": "a"}, {"name": "ab"}, {"name": "ab", "kids": []}]
    assert list(model.stream("Q")) == [item async for item in model.astream("Q")] == [*growing, Node(name="ab")]
    assert model.invoke("Q") == Node(name="ab")
    with_raw = chat(TREE).with_structured_output(Node, stream_partial=True, include_raw=True)
    assert [item["parsed"] for item in with_raw.stream("Q")] == [*growing, Node(name="ab")]
    with pytest.raises(IncompleteOutputError):
        list(chat(TREE, max_tokens=12).with_structured_output(Node, stream_partial=True).stream("Q"))
    with pytest.raises(InvalidInputError, match="arrives whole"):
        chat(TREE).with_structured_output(Node, stream_partial=True, method="function_calling")


async def test_llama_index_streams_partial_objects_on_request():
    model, options = llm(TREE), {"stream_partial": True}
    streams = [list(model.stream_structured_predict(Node, PROMPT, options))]
    streams.append([item async for item in await model.astream_structured_predict(Node, PROMPT, options)])
    streams.append(
        [response.raw for response in model.as_structured_llm(Node).stream_chat([ChatMessage("Q")], **options)]
    )
    for *growing, whole in streams:
        assert ([one.name for one in growing], whole) == ([None, "", "a", "ab", "ab"], Node(name="ab"))
    with pytest.raises(IncompleteOutputError):
        list(llm(TREE, max_tokens=12).stream_structured_predict(Node, PROMPT, options))


def test_logprobs_are_where_each_framework_has_them():
    script, options = {"ac": 0.75, "bc": 0.25}, {"logprobs": True, "top_logprobs": 2}
    model = chat(script, **options)
    first, *rest = model.stream("Q")
    info = (
        langchain_ensembles.PTocoLLM([FakeMember(script)]).generate(["Q"], **options).generations[0][0].generation_info
    )
    for details in (model.invoke("Q").response_metadata, sum(rest, first).response_metadata, info):
        written = [(one["token"], math.exp(one["logprob"])) for one in details["logprobs"]["content"]]
        assert written == [("a", pytest.approx(0.75)), ("c", pytest.approx(1))]
    for response in (llm(script).complete("Q", **options), llm(script, **options).chat([ChatMessage("Q")])):
        assert [[one.token for one in place] for place in response.logprobs] == [["a", "b"], ["c"]]
        assert math.exp(response.logprobs[0][1].logprob) == pytest.approx(0.25)
    assert llm(script).complete("Q").logprobs is None


def test_sampling_options_reach_the_core():
    script = {"a": 0.6, "b": 0.4}
    for options, expected in [({}, {"a", "b"}), ({"top_p": 0.5}, {"a"}), ({"min_p": 0.9}, {"a"})]:
        held, asked = chat(script, temperature=1, **options), llm(script, temperature=1)
        assert {held.invoke("Q", seed=seed).content for seed in range(16)} == expected
        assert {asked.complete("Q", seed=seed, **options).text for seed in range(16)} == expected


def test_the_schema_prompt_and_a_continued_turn():
    member = FakeMember("{}")
    ChatPToco([member], schema_prompt="Shape: {schema}").with_structured_output(method="json_mode").invoke("Q")
    PTocoLLM([member]).complete("Q", json_schema={"type": "object"}, schema_prompt="Shape: {schema}")
    assert ['Shape: {"type"' in prompt for prompt in member.prompts] == [True, True]
    ChatPToco([member]).invoke([("user", "Q"), ("ai", "Well,")], continue_final_message=True)
    PTocoLLM([member]).chat([ChatMessage("Q"), ChatMessage("Well,", role="assistant")], continue_final_message=True)
    assert member.prompts[2:] == ["user:\nQ\nassistant:\nWell,"] * 2


def test_a_function_is_given_plain_messages():
    seen, turns = [], [("system", "S"), ("user", "A"), ("assistant", "B"), ("user", "Q")]
    models = [lambda messages: seen.append(messages) or "ok"]
    ChatPedal(models).invoke(turns)
    PedalLLM(models).chat([ChatMessage(text, role=role) for role, text in turns])
    assert seen == [[{"role": role, "content": text} for role, text in turns]] * 2
