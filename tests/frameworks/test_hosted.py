"""What a Pedal sends through each framework's own OpenAI model, to a stand-in that needs no socket."""

import json

import httpx
import pytest
from langchain_openai import ChatOpenAI
from llama_index.llms.openai import OpenAI
from openai import BadRequestError

from ensembles.members import FakeMember
from langchain_ensembles import ChatPedal
from llama_index.llms.ensembles import PedalLLM

URL = "http://stand-in.invalid/v1"


class Hosted:
    def __init__(self, framework):
        self.bodies, self.takes = [], lambda temperature: True
        transport = httpx.MockTransport(self.respond)
        sync, waiting = httpx.Client(transport=transport), httpx.AsyncClient(transport=transport)
        shared = {"model": "gpt-4o", "api_key": "k", "temperature": 1, "http_client": sync}
        self.is_langchain = framework == "langchain"
        if self.is_langchain:
            self.model = ChatOpenAI(base_url=URL, http_async_client=waiting, **shared)
        else:
            self.model = OpenAI(api_base=URL, async_http_client=waiting, **shared)

    def respond(self, request):
        self.bodies.append(body := json.loads(request.content))
        if not self.takes(body["temperature"]):
            return httpx.Response(400, json={"error": {"message": "This model has no such temperature."}})
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "ok"}}
        return httpx.Response(200, json={"choices": [choice]})

    def askers(self, **options):
        """A Pedal's sync and async methods."""
        pedal = (ChatPedal if self.is_langchain else PedalLLM)([self.model], **{"method": "greedy", **options})
        return (pedal.invoke, pedal.ainvoke) if self.is_langchain else (pedal.complete, pedal.acomplete)

    def sent(self, name):
        return [body.get(name) for body in self.bodies]


@pytest.fixture(params=["langchain", "llama_index"])
def hosted(request):
    return Hosted(request.param)


def test_it_is_greedy_unless_a_call_says_otherwise(hosted):
    ask, _ = hosted.askers()
    ask("Q")
    ask("Q", temperature=0.3)
    assert hosted.sent("temperature") == [0, 0.3]


@pytest.mark.parametrize("first", ["sync", "async"])
async def test_a_model_with_one_temperature_is_asked_at_that(hosted, first):
    hosted.takes, (ask, aask) = lambda temperature: temperature == 1, hosted.askers()
    with pytest.raises(BadRequestError):
        ask("Q", temperature=0.3)
    with pytest.warns(UserWarning, match="gpt-4o refuses temperature 0"):
        reply = ask("Q") if first == "sync" else await aask("Q")
    assert (reply.text, ask("Q").text, hosted.sent("temperature")) == ("ok", "ok", [0.3, 0, 1, 1])


def test_a_refusal_about_something_else_leaves_it_greedy(hosted):
    hosted.takes, (ask, _) = lambda temperature: len(hosted.bodies) > 2, hosted.askers()
    with pytest.raises(BadRequestError):
        ask("Q")
    assert (ask("Q").text, hosted.sent("temperature")) == ("ok", [0, 1, 0])


def test_samples_differ_under_one_seed(hosted):
    hosted.askers(method="usc")[0]("Q", seed=10)
    assert sorted(hosted.sent("seed")) == [10, 11, 12]


def test_local_samples_differ_under_one_seed():
    pedal = ChatPedal([FakeMember(dict.fromkeys("abcdefghij", 0.1))], method="usc")
    first, again = (pedal.invoke("Q", seed=3).response_metadata["pedal"]["candidates"] for _ in range(2))
    assert (first, len(set(first)) > 1) == (again, True)
