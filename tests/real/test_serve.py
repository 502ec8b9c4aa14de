"""The official client against the real pair."""

import json

import pytest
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
