"""A fitted Pedal through the frameworks' own OpenAI clients, set up as docs/serving.md says."""

import openai
import pytest
from langchain_core.exceptions import ContextOverflowError
from langchain_openai import ChatOpenAI
from llama_index.core import PromptTemplate
from llama_index.llms.openai_like import OpenAILike
from pydantic import BaseModel

from ensembles import Pedal, PToco
from ensembles.members import FakeMember
from tests.pedal.tasks import bag_of_words, tickets
from tests.support.serving import serving

QUESTION = "my loan interest"


class Ticket(BaseModel):
    topic: str


@pytest.fixture(scope="module")
def labels():
    fitted = Pedal(lambda messages: "card").fit(tickets(45), embedder=bag_of_words)
    with serving(fitted) as api:
        api.own = fitted.ask(QUESTION)
        yield api


@pytest.fixture(scope="module")
def objects():
    rows = [row | {"answer": {"topic": row["answer"]}} for row in tickets(45)]
    pedal = Pedal(lambda messages: {"topic": "card"}, json_schema=Ticket.model_json_schema())
    with serving(pedal.fit(rows, embedder=bag_of_words)) as api:
        yield api


def chat_openai(api, **settings):
    return ChatOpenAI(model="ensemble", base_url=f"{api.url}/v1", api_key="unused", **settings)


def openai_like(api, **settings):
    return OpenAILike(model="ensemble", api_base=f"{api.url}/v1", api_key="unused", is_chat_model=True, **settings)


def test_chat_openai_needs_no_setting(labels, objects):
    model = chat_openai(labels)
    assert model.invoke(QUESTION).text == "".join(chunk.text for chunk in model.stream(QUESTION)) == "loan"
    assert chat_openai(objects).with_structured_output(Ticket).invoke(QUESTION) == Ticket(topic="loan")
    assert chat_openai(objects).with_structured_output(method="json_mode").invoke(QUESTION).keys() == {"topic"}


@pytest.mark.parametrize("use_responses_api", [False, True])
def test_chat_openai_finds_the_confidence_in_the_headers(labels, use_responses_api):
    model = chat_openai(labels, include_response_headers=True, use_responses_api=use_responses_api)
    first, *rest = model.stream(QUESTION)
    for message in (model.invoke(QUESTION), sum(rest, first)):
        headers = message.response_metadata["headers"]
        assert (message.text, float(headers["x-ensembles-confidence"])) == ("loan", labels.own.confidence)
        assert (headers["x-ensembles-calibrated"], headers["x-ensembles-decided-by"]) == ("true", "fitted")


def test_openai_like_needs_a_temperature_of_0_and_is_told_so(labels, objects):
    with pytest.raises(openai.BadRequestError, match=r"temperature is not supported.*Send 0"):
        openai_like(labels).complete(QUESTION)
    llm = openai_like(labels, temperature=0)
    reply, (*_, streamed) = llm.complete(QUESTION), llm.stream_complete(QUESTION)
    assert {(one.text, one.raw.choices[0].confidence) for one in (reply, streamed)} == {("loan", labels.own.confidence)}
    llm = openai_like(objects, temperature=0, should_use_structured_outputs=True)
    assert llm.structured_predict(Ticket, PromptTemplate(QUESTION)) == Ticket(topic="loan")


@pytest.mark.parametrize("use_responses_api", [False, True])
def test_chat_openai_knows_an_overflow(use_responses_api):
    with serving(PToco([FakeMember("Hello.", window=200)])) as api:
        chat = ChatOpenAI(base_url=f"{api.url}/v1", api_key="unused", use_responses_api=use_responses_api)
        for ask in (chat.invoke, lambda text: list(chat.stream(text))):
            with pytest.raises(ContextOverflowError):
                ask("word " * 200)
