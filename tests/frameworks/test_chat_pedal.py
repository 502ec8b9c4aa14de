import json
import pickle
from typing import Any

import pytest
from langchain.agents import create_agent
from langchain_core.caches import InMemoryCache
from langchain_core.documents import Document
from langchain_core.exceptions import ModelError
from langchain_core.language_models import BaseChatModel, FakeListChatModel, FakeListLLM
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import ConfigurableField, RunnableLambda, RunnablePassthrough
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_tests.unit_tests import ChatModelUnitTests
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel

from ensembles import InvalidInputError, LowConfidenceError, Pedal, PToco
from ensembles.members import FakeMember
from langchain_ensembles import ChatPedal, ChatPToco, PedalChain
from tests.support.fakes import EXAMPLES, by_exemplar_set, call_text
from tests.support.models import GRANITE, SMOL


@pytest.mark.filterwarnings("ignore:.*has no effect here")
class TestStandardUnit(ChatModelUnitTests):
    @property
    def chat_model_class(self):
        return ChatPedal

    @property
    def chat_model_params(self):
        return {"models": [SMOL, GRANITE]}


class Person(BaseModel):
    name: str


class Hosted(BaseChatModel):
    """Another provider's model: it has tools and no JSON Schema output, and knows no keyword of ours."""

    reply: Any
    model: str = "hosted"
    num_predict: int | None = None
    top_p: float | None = None
    seen: list = []  # noqa: RUF012

    @property
    def _llm_type(self):
        return "hosted"

    def bind_tools(self, tools, *, tool_choice=None, **kwargs):
        return self.bind(functions=[convert_to_openai_tool(tool)["function"] for tool in tools], **kwargs)

    def _generate(self, messages, stop=None, run_manager=None, functions=()):
        self.seen.append((messages, (self.num_predict, self.top_p)))
        reply = self.reply(messages, [one["name"] for one in functions]) if callable(self.reply) else self.reply
        calls = [] if isinstance(reply, str) else [{"id": "1", "name": reply[0], "args": reply[1]}]
        usage = {"input_tokens": 2, "output_tokens": 1, "total_tokens": 3}
        message = AIMessage("" if calls else reply, tool_calls=calls, usage_metadata=usage)
        return ChatResult(generations=[ChatGeneration(message=message)])


def members(*replies):
    return [FakeMember(reply) for reply in replies]


async def test_every_way_to_call_over_every_kind_of_model():
    models = [FakeMember("b"), ChatPToco(members("a")), Hosted(reply="a"), FakeListLLM(responses=["a"]), lambda _: "a"]
    model = ChatPedal(models)
    messages = [model.invoke("Q"), await model.ainvoke("Q"), *model.batch(["Q", "R"]), *await model.abatch(["Q"])]
    messages += [*model.stream("Q"), *[chunk async for chunk in model.astream("Q")]]
    assert [(one.content, one.response_metadata["confidence"]) for one in messages] == [("a", 0.8)] * 7
    details = messages[0].response_metadata["pedal"]
    assert (details["candidates"], details["decided_by"]) == (["b", "a", "a", "a", "a"], "majority")
    assert (messages[0].response_metadata["pedal"]["usage"]["output_tokens"], model.get_num_tokens("four")) == (3, 4)


def test_exemplars_are_turns_and_the_callers_messages_arrive_as_they_were():
    hosted, earlier = Hosted(reply="ok"), AIMessage("Hi.", additional_kwargs={"signature": "s"})
    model = ChatPedal([hosted], examples=EXAMPLES[:1], system="Add.", n_prompts=1, n_shots=1, max_tokens=7)
    model.invoke([("system", "Be brief."), ("user", "Hello."), earlier, ("user", "Q")], top_p=0.5)
    ((messages, limit),) = hosted.seen
    assert [one.content for one in messages] == ["Add.\n\nBe brief.", *EXAMPLES[0].values(), "Hello.", "Hi.", "Q"]
    assert ([one.type for one in messages[:3]], messages[4], limit) == (["system", "human", "ai"], earlier, (7, 0.5))


def test_variables_of_the_prompt():
    (member,), documents = members("ok"), [Document("{one}"), Document("two")]
    model = ChatPedal([member], prompt="{context}|{question}", passages=False)
    model.invoke("Q", context=documents)
    ({"context": lambda _: documents, "question": RunnablePassthrough()} | model).invoke("Q")
    assert member.prompts == ["user:\n{one}\n\ntwo|Q\nassistant:\n"] * 2
    with pytest.raises(InvalidInputError, match="contxt"):
        model.invoke("Q", contxt="C")
    with pytest.raises(InvalidInputError, match=r"context.*lacks"):
        model.invoke("Q")


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_objects_are_voted_on_as_values(method):
    write = (lambda text: call_text("Person", text)) if method == "function_calling" else str
    models = members(write('{"name": "Al"}'), write('{"name": "Zoë"}'))
    models.append(Hosted(reply=lambda _, tools: (tools[0], {"name": "Zoë"})))
    result = ChatPedal(models).with_structured_output(Person, method=method, include_raw=True).invoke("Q")
    assert (result["parsed"], result["raw"].response_metadata["confidence"]) == (Person(name="Zoë"), 2 / 3)


def test_a_model_without_tools_is_asked_for_json_in_the_prompt():
    prompts = []
    wrong = FakeListChatModel(responses=['{"nom": "Al"}'])
    right = RunnableLambda(lambda messages: prompts.append(messages) or '```json\n{"name": "Zoë"}\n```')
    model = ChatPedal([wrong, wrong, right], system="Be brief.")
    assert model.with_structured_output(Person).invoke("Q") == Person(name="Zoë")
    assert [one.type for one in prompts[0]] == ["system", "human"]
    assert json.dumps(Person.model_json_schema()) in prompts[0][0].content
    with pytest.raises(InvalidInputError, match="cannot call tools"):
        ChatPedal([wrong]).bind_tools([Person]).invoke("Q")


def test_a_schema_that_is_no_object_reaches_a_tool_inside_one():
    model = ChatPedal([Hosted(reply=lambda _, tools: (tools[0], {"value": [1, 2]}))])
    assert model.with_structured_output({"type": "array"}).invoke("Q") == [1, 2]


@pytest.mark.parametrize("mode", ["values", "messages"])
def test_an_agent_runs_the_winning_call_and_returns_an_object(mode):
    looked_up = []

    def look_up(who: str) -> str:
        """Look a person up."""
        looked_up.append(who)
        return "RESULT"

    def local(who):
        call = call_text("look_up", f'{{"who": "{who}"}}')
        return FakeMember(lambda prompt: f'{{"name": "{who}"}}' if "RESULT" in prompt else call)

    def hosted(messages, tools):
        return (tools[-1], {"name": "Zoë"}) if messages[-1].type == "tool" else ("look_up", {"who": "Zoë"})

    agent = create_agent(
        ChatPedal([local("Al"), local("Zoë"), Hosted(reply=hosted)]), [look_up], response_format=Person
    )
    *_, (_, state) = agent.stream({"messages": "Q"}, stream_mode=["values", mode])
    assert (looked_up, state["structured_response"]) == (["Zoë"], Person(name="Zoë"))


async def test_doubt_is_escalated_or_raised():
    stronger, unsure = Hosted(reply="sure"), ChatPedal(members("a", "b"), min_confidence=0.9)
    with pytest.raises(LowConfidenceError) as raised:
        unsure.invoke("Q")
    error = pickle.loads(pickle.dumps(raised.value))
    assert (isinstance(error, ModelError), error.decision.candidates, error.decision.confidence) == (
        True,
        ["a", "b"],
        0.5,
    )
    escalating = unsure.model_copy(update={"escalate_to": stronger})
    for message in (escalating.invoke("Q"), await escalating.ainvoke("Q")):
        assert (message.content, message.response_metadata["pedal"]["decided_by"]) == ("sure", "escalation")
    stronger.reply = lambda _, tools: (tools[0], {"name": "Zoë"})
    people = ChatPedal(members('{"name": "a"}', '{"name": "b"}'), min_confidence=0.9, escalate_to=stronger)
    assert people.with_structured_output(Person).invoke("Q") == Person(name="Zoë")
    lenient = unsure.configurable_fields(min_confidence=ConfigurableField("needed")).with_config(needed=0.5)
    assert lenient.invoke("Q").response_metadata["confidence"] == 0.5


def test_the_cache_tells_pedals_apart():
    cache, echo = InMemoryCache(), FakeMember(lambda prompt: str(len(prompt)))
    options = [{}, {"system": "S"}, {"examples": EXAMPLES}, {"examples": EXAMPLES, "n_shots": 2}, {"max_tokens": 1}]
    models = [ChatPedal([echo], cache=cache, **one) for one in options]
    models += [ChatPedal([Hosted(reply=reply)], cache=cache) for reply in "ab"]
    models += [ChatPedal([RunnableLambda(lambda _, reply=reply: reply)], cache=cache) for reply in "cd"]
    first = [model.invoke("Q").content for model in models]
    asked = len(echo.prompts)
    assert len(set(first)) == len(models)
    assert ([model.invoke("Q").content for model in models], len(echo.prompts)) == (first, asked)
    assert models[0].invoke({"question": "Q", "context": "C"}).content != first[0]


async def test_calls_nest_in_the_trace_and_langgraph_streams_only_the_winner():
    model = ChatPedal([ChatPToco(members("b")), Hosted(reply="a"), Hosted(reply="a")])
    collector = RunCollectorCallbackHandler()
    model.invoke("Q", {"callbacks": [collector]})
    await model.ainvoke("Q", {"callbacks": [collector]})
    list(model.stream("Q", {"callbacks": [collector]}))
    runs = [(run.name, sorted(child.name for child in run.child_runs)) for run in collector.traced_runs]
    assert runs == [("ChatPedal", ["ChatPToco", "Hosted", "Hosted"])] * 3
    graph = StateGraph(MessagesState).add_node("answer", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph = graph.add_edge(START, "answer").compile()
    assert [message.content for message, _ in graph.stream({"messages": "Q"}, stream_mode="messages")] == ["a"]
    events = [event async for event in model.astream_events("Q") if "nostream" not in event["tags"]]
    assert [event["data"]["chunk"].content for event in events if event["event"] == "on_chat_model_stream"] == ["a"]


def test_options_reach_the_members():
    model = ChatPedal(members("one. two"), logprobs=True)
    message = model.invoke("Q", stop=["."])
    assert "".join(one["token"] for one in message.response_metadata["logprobs"]["content"]) == message.content == "one"
    assert model.invoke("Q", max_tokens=2).response_metadata["finish_reason"] == "length"


def test_arguments_are_checked(tmp_path, folders):
    pedal = Pedal(members("a"))
    assert ChatPedal(pedal=pedal).pedal is pedal
    PToco(folders).save_config(tmp_path / "ptoco.json")
    for options, message in [
        ({}, "one of models"),
        ({"pedal": pedal, "config_file": "a.json"}, "one of models"),
        ({"pedal": PToco(folders)}, "must be a Pedal"),
        ({"pedal": pedal, "min_confidense": 1}, "Did you mean 'min_confidence'"),
        ({"pedal": pedal, "temperature": 1}, "would ignore temperature"),
        ({"pedal": pedal, "top_p": 2}, "Invalid top_p"),
        ({"config_file": tmp_path / "ptoco.json"}, "not a Pedal's file"),
    ]:
        with pytest.raises(InvalidInputError, match=message):
            ChatPedal(**options)


def test_a_chain_keeps_calls():
    calls = [call_text("Person", f'{{"name": "{name}"}}') for name in ("Al", "Zoë", "Zoë")]
    chain = PedalChain(ChatPToco([by_exemplar_set(calls)]).bind_tools([Person]), EXAMPLES)
    for message in (chain.invoke("Q"), *chain.stream("Q")):
        assert [(call["name"], call["args"]) for call in message.tool_calls] == [("Person", {"name": "Zoë"})]


@pytest.mark.parametrize("include_raw", [False, True])
def test_a_chain_keeps_objects(include_raw):
    texts = [f'{{"name": "{name}"}}' for name in ("Al", "Zoë", "Zoë")]
    model = ChatPToco([by_exemplar_set(texts)]).with_structured_output(Person, include_raw=include_raw)
    message = PedalChain(model, EXAMPLES).invoke("Q")
    assert (message.content, message.additional_kwargs["parsed"]) == ('{"name": "Zoë"}', Person(name="Zoë"))
    assert message.response_metadata["pedal"]["usage"]["output_tokens"] == len("".join(texts).encode())


def test_a_chain_passes_history_on_as_it_is():
    hosted, picture = Hosted(reply="ok"), HumanMessage([{"type": "image", "base64": "AAAA", "mime_type": "image/png"}])
    PedalChain(hosted, EXAMPLES).invoke({"question": "Q", "chat_history": [picture]})
    assert [messages[0] for messages, _ in hosted.seen] == [picture] * 3
