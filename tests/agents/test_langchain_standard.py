"""LangChain's integration suite checks the shapes of messages, so a scripted member will do for `ChatPedal`."""

import pytest

from ensembles.members import FakeMember
from langchain_ensembles import ChatPedal
from tests.support.fakes import call_text
from tests.support.langchain_suite import IntegrationSuite

JOKE = '{"setup": "Why?", "punchline": "Because."}'
CALLS = {
    "magic_function_no_args": "{}",
    "magic_function": '{"input": 3}',
    "get_weather": '{"location": "San Francisco"}',
    "greeting_generator": '{"answer_style": "pirate"}',
    "unicode_customer": '{"customer_name": "你好啊集团", "description": "A company"}',
    "Joke": JOKE,
}


def reply(prompt):
    name = next((name for name in CALLS if f'"name": "{name}"' in prompt), None)
    if name and "</tool_response>" not in prompt:
        return call_text(
            name, CALLS[name].replace("你好啊集团", "こんにちは" if "こんにちは" in prompt else "你好啊集团")
        )
    return JOKE if "joke" in prompt else "Hello there."


@pytest.mark.filterwarnings("ignore:.*has no effect here")
class TestStandardIntegration(IntegrationSuite):
    @property
    def chat_model_class(self):
        return ChatPedal

    @property
    def chat_model_params(self):
        return {"models": [FakeMember(reply, name="first"), FakeMember(reply, name="second")]}
