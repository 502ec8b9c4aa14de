"""The official client, and LlamaIndex's, against the real pair."""

import json

import pytest
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.llms.openai_like import OpenAILike
from pydantic import BaseModel

from tests.support.serving import WEATHER, asking, serving

pytestmark = pytest.mark.slow


class Person(BaseModel):
    name: str
    age: int


def test_the_openai_client_chats_streams_calls_a_tool_and_parses_an_object(pair):
    with serving(pair) as api:
        question = asking("What is the capital of France?", max_tokens=16)
        text = api.chat.create(**question).choices[0].message.content
        assert "Paris" in text
        assert "".join(c.choices[0].delta.content or "" for c in api.chat.create(**question, stream=True)) == text

        question = asking("What is the weather in Oslo?", tools=[WEATHER], tool_choice="required", max_tokens=64)
        with api.chat.stream(**question, parallel_tool_calls=False) as stream:
            (call,) = stream.get_final_completion().choices[0].message.tool_calls
        assert (call.function.name, json.loads(call.function.arguments)) == ("weather", {"city": "Oslo"})

        question = asking("Extract the person: Maria is 34 years old.", max_tokens=64)
        person = api.chat.parse(**question, response_format=Person).choices[0].message.parsed
        assert person == Person(name="Maria", age=34)


async def test_a_llamaindex_agent_answers_from_its_tool(pair):
    asked = []

    def count_stock(item: str) -> str:
        """Look up how many of an item are in the warehouse."""
        asked.append(item)
        return "4172 in stock"

    with serving(pair) as api:
        settings = {"is_chat_model": True, "is_function_calling_model": True, "temperature": 0, "max_tokens": 48}
        llm = OpenAILike(model="ensemble", api_base=f"{api.url}/v1", api_key="unused", timeout=300, **settings)
        answer = await FunctionAgent(tools=[count_stock], llm=llm).run("How many bolts are in the warehouse?")
    assert asked == ["bolts"]
    assert "4172" in str(answer).replace(",", "")
