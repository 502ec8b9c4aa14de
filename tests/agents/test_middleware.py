"""The places in LangChain's agents that a Pedal fills."""

from types import SimpleNamespace

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolSearchMiddleware
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from ensembles import InvalidInputError
from ensembles.members import FakeMember
from langchain_ensembles import ChatPedal, PedalToolRetriever, is_doubtful, why_doubtful
from tests.agents.toolbox import CITY, TOOLS, call, called, embed
from tests.support.fakes import call_text


def runnable(tools, runs):
    def make(name, description, parameters):
        def run(city):
            runs.append((name, city))
            return "Result."

        return StructuredTool(name=name, description=description, args_schema=CITY, func=run)

    return [make(**tool) for tool in tools]


def caller(city):
    return FakeMember(lambda prompt: "Done." if "</tool_response>" in prompt else call("get_weather", city))


@pytest.mark.parametrize(
    ("cities", "answer", "is_run"),
    [(["Oslo", "Oslo"], None, True), (["Oslo", "Bergen"], "approve", True), (["Oslo", "Bergen"], "reject", False)],
)
def test_a_person_is_asked_about_doubtful_calls_only(cities, answer, is_run):
    runs, config = [], {"configurable": {"thread_id": "1"}}
    rule = {"allowed_decisions": ["approve", "reject"], "when": is_doubtful(0.8)}
    agent = create_agent(
        ChatPedal(models=list(map(caller, cities))),
        runnable(TOOLS[:1], runs),
        middleware=[HumanInTheLoopMiddleware({"get_weather": rule})],
        checkpointer=InMemorySaver(),
    )
    state = agent.invoke({"messages": "The weather in Oslo or Bergen?"}, config)
    assert ("__interrupt__" in state) == bool(answer)
    if answer:
        assert runs == []
        state = agent.invoke(Command(resume={"decisions": [{"type": answer}]}), config)
    assert (len(runs), state["messages"][-1].text) == (int(is_run), "Done.")


@pytest.mark.parametrize(
    ("metadata", "asked", "expected"),
    [
        ({"confidence": 0.8}, {}, False),
        ({"confidence": 0.79}, {}, True),
        ({"confidence": float("nan")}, {}, True),
        ({}, {}, True),
        ({"confidence": 1.0}, {"id": "other"}, True),
        ({"confidence": 1.0}, {"args": {"city": "Paris"}}, True),
    ],
)
def test_doubt_is_read_from_the_message_that_made_the_call(metadata, asked, expected):
    made = {"id": "1", "name": "get_weather", "args": {"city": "Oslo"}}
    later = AIMessage("", response_metadata={"confidence": 1.0})
    state = {"messages": [AIMessage("", tool_calls=[made], response_metadata=metadata), later]}
    assert is_doubtful(0.8)(SimpleNamespace(tool_call=made | asked, state=state)) is expected


@pytest.mark.parametrize("threshold", [80, -0.1, "0.8", None, True, float("nan")])
def test_a_threshold_that_is_no_confidence(threshold):
    with pytest.raises(InvalidInputError, match="from 0 to 1"):
        is_doubtful(threshold)


def test_tool_search():
    def reply(prompt):
        if "Result." in prompt:
            return "Done."
        return call("get_ferry", "Oslo") if "get_ferry" in prompt else call_text(search.name, '{"query": "a ferry"}')

    runs = []
    tools, retriever = runnable(TOOLS, runs), PedalToolRetriever(k=1, embedder=embed)
    middleware = ToolSearchMiddleware(retriever=retriever, searchable_tools=tools)
    [search] = middleware.tools
    create_agent(ChatPedal(models=[FakeMember(reply)]), tools, middleware=[middleware]).invoke({"messages": "To Oslo"})
    assert runs == [("get_ferry", "Oslo")]
    assert retriever.retrieve("a ferry", []) == []


def test_the_pedal_of_a_bound_model_has_its_tools():
    model = ChatPedal(models=[FakeMember({"No.": 0.9, call("get_time", "Oslo"): 0.1})])
    bound = model.bind_tools(TOOLS[:2], tool_choice="get_time").with_config(tags=["kept"])
    assert called(bound.pedal.ask("In Oslo?")) == [("get_time", "Oslo")]
    assert model.pedal.ask("In Oslo?").text == "No."


@pytest.mark.parametrize(
    ("city", "reason"),
    [("Oslo", "Nothing tells how likely"), ("Rome", 'get_weather: city = "Rome" is unsupported.')],
)
def test_a_lone_voter_with_no_probabilities_waits_for_a_person_who_is_told_why(city, reason):
    runs, model = [], ChatPedal(models=[lambda messages, tools: {"name": "get_weather", "arguments": {"city": city}}])
    rule = {"allowed_decisions": ["approve"], "when": is_doubtful(0.1), "description": why_doubtful}
    approval = HumanInTheLoopMiddleware({"get_weather": rule})
    agent = create_agent(model, runnable(TOOLS[:1], runs), middleware=[approval], checkpointer=InMemorySaver())
    [held] = agent.invoke({"messages": "The weather in Oslo?"}, {"configurable": {"thread_id": "1"}})["__interrupt__"]
    assert (runs, reason in held.value["action_requests"][0]["description"]) == ([], True)
