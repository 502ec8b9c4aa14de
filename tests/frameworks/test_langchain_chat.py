import datetime
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langchain_tests.unit_tests import ChatModelUnitTests
from pydantic import BaseModel, field_validator
from typing_extensions import TypedDict

from ensembles import IncompleteOutputError, InvalidInputError
from ensembles.members import FakeMember
from langchain_ensembles import ChatPToco
from tests.support.fakes import GatedMember, call_text, eventually, in_flight
from tests.support.models import GRANITE, SMOL


@pytest.mark.filterwarnings("ignore:.*has no effect here")
class TestStandardUnit(ChatModelUnitTests):
    @property
    def chat_model_class(self):
        return ChatPToco

    @property
    def chat_model_params(self):
        return {"models": [SMOL, GRANITE]}


class Person(BaseModel):
    name: str


class PersonDict(TypedDict):
    name: str


def chat(reply, **options):
    return ChatPToco(models=[FakeMember(reply)], **options)


def test_stream_and_invoke_give_the_same_message():
    model = chat("<think>hm</think>Yes")
    message, (first, *rest) = model.invoke("Q"), model.stream("Q")
    merged = sum(rest, first)
    assert (merged.content, merged.usage_metadata) == (message.content, message.usage_metadata)
    assert merged.response_metadata == message.response_metadata
    assert message.content_blocks == [{"type": "reasoning", "reasoning": "hm"}, {"type": "text", "text": "Yes"}]
    assert (message.response_metadata["agreement"], message.response_metadata["finish_reason"]) == (1.0, "stop")
    assert message.usage_metadata["input_tokens"] == model.get_num_tokens_from_messages([HumanMessage("Q")])


def test_an_empty_reply_still_streams_a_chunk():
    assert [chunk.content for chunk in chat("").stream("Q")] == [""]


def test_the_profile_has_the_smallest_window():
    model = ChatPToco(models=[FakeMember("a"), FakeMember("a", window=99)])
    assert (model.model_copy().profile["max_input_tokens"], model.profile["structured_output"]) == (99, True)
    assert chat("a", profile={"max_input_tokens": 5}).profile == {"max_input_tokens": 5}


def test_a_batch_runs_all_at_once():
    member = GatedMember("ok")
    model = ChatPToco(models=[member])
    with ThreadPoolExecutor(1) as pool:
        pool.submit(model.batch, ["Q"] * 40)
        eventually(lambda: in_flight(model.ensemble) == 40)
        member.gate.set()
    assert max(member.passes) == 40


def test_images_are_refused():
    with pytest.raises(InvalidInputError, match="text only"):
        chat("a").invoke([HumanMessage([{"type": "image", "base64": "AAAA", "mime_type": "image/png"}])])


@pytest.mark.parametrize("method", ["json_schema", "function_calling", "json_mode"])
@pytest.mark.parametrize("schema", [Person, PersonDict, Person.model_json_schema()], ids=["model", "dict", "json"])
def test_structured_output(schema, method):
    title = getattr(schema, "__name__", "Person")
    model = chat({'{"name": "Zoë"}': 0.5, call_text(title, '{"name": "Zoë"}'): 0.5})
    expected = Person(name="Zoë") if schema is Person else {"name": "Zoë"}
    assert list(model.with_structured_output(schema, method=method).stream("Q")) == [expected]
    result = model.with_structured_output(schema, method=method, include_raw=True).invoke("Q")
    assert (result["parsed"], result["parsing_error"], result["raw"].type) == (expected, None, "ai")
    with pytest.raises(IncompleteOutputError):
        list(model.with_structured_output(schema, method=method, max_tokens=12).stream("Q"))


def test_recursive_schemas_dates_and_validators():
    class Node(BaseModel):
        day: datetime.date
        child: "Node | None" = None

        @field_validator("day")
        @classmethod
        def recent(cls, day):
            assert day.year > 2000
            return day

    nested = chat('{"day": "2024-01-02", "child": {"day": "2025-03-04"}}').with_structured_output(Node).invoke("Q")
    assert nested.child.day == datetime.date(2025, 3, 4)
    failed = chat('{"day": "1999-01-02"}').with_structured_output(Node, include_raw=True).invoke("Q")
    assert failed["parsed"] is None
    assert "day" in str(failed["parsing_error"])


def test_an_impossible_schema_is_refused_when_bound():
    with pytest.raises(InvalidInputError, match="fits no value"):
        chat("").with_structured_output({"type": "array", "items": {"$ref": "#"}, "minItems": 1})


def agent_with_log(final="Done.", **options):
    deleted = []

    def delete(path: str) -> str:
        """Delete a file."""
        deleted.append(path)
        return "RESULT"

    call = call_text("delete", '{"path": "/data/tmp/x"}')
    model = chat(lambda prompt: final if "RESULT" in prompt else call, max_tokens=options.pop("max_tokens", 256))
    return create_agent(model, [delete], **options), deleted


def test_an_agent_calls_a_tool_and_returns_a_structured_answer():
    agent, deleted = agent_with_log('{"name": "x"}', response_format=Person)
    assert agent.invoke({"messages": ["Clean up"]})["structured_response"] == Person(name="x")
    assert deleted == ["/data/tmp/x"]


@pytest.mark.parametrize("mode", ["values", "messages"])
def test_an_agent_never_runs_a_cut_off_call(mode):
    agent, deleted = agent_with_log(max_tokens=62)
    assert list(agent.stream({"messages": ["Clean up"]}, stream_mode=mode))
    assert deleted == []
