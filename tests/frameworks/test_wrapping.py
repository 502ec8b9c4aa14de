"""The same requests through each provider's real wrapper, alone and inside `ChatPedal` or `PedalLLM`.

The bodies are equal but for the request for log-probabilities, and the replies but for the decision's details.
"""

import base64
import json
from collections.abc import Callable
from dataclasses import dataclass

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import tool
from llama_index.core import PromptTemplate
from llama_index.core.base.llms.types import CacheControl, CachePoint, ImageBlock, TextBlock
from llama_index.core.llms import ChatMessage
from llama_index.core.tools import FunctionTool
from pydantic import BaseModel

from tests.support.providers import Said
from tests.support.wrappers import WRAPPERS, weather

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
IMAGE = {"type": "image", "base64": PNG, "mime_type": "image/png"}
PDF = {"type": "file", "base64": "JVBERi0=", "mime_type": "application/pdf", "filename": "a.pdf"}
CACHED = {"type": "text", "text": "A handbook.", "cache_control": {"type": "ephemeral"}}
CALL, TEXT = Said(call=("weather", {"city": "Oslo"})), Said("It is Oslo. ")
EARLIER_CALL = AIMessage("", tool_calls=[{"id": "call_0", "name": "weather", "args": {"city": "Oslo"}}])
LANGCHAIN = [name for name in WRAPPERS if name.startswith("Chat")]
LLAMA_INDEX = [name for name in WRAPPERS if name not in LANGCHAIN]
OPENAI = ["ChatOpenAI", "ChatOpenAI-responses"]
CHOOSING = [name for name in LANGCHAIN if name != "ChatOllama"]


class Place(BaseModel):
    """A place."""

    city: str


def clock(zone: str) -> str:
    """The time."""


TOOLS = [FunctionTool.from_defaults(weather), FunctionTool.from_defaults(clock)]


@dataclass
class Row:
    wrappers: list[str]
    ask: Callable
    said: Said | Callable


def invoking(wrappers, messages="Q", **options):
    return Row(wrappers, lambda model: model.invoke(messages, **options), TEXT)


def binding(wrappers, tools=(weather, clock), said=CALL, **options):
    return Row(wrappers, lambda model: model.bind_tools(list(tools), **options).invoke("Q"), said)


def chatting(wrappers, *messages, **options):
    def ask(model):
        return model.chat([one.model_copy(deep=True) for one in messages] or [ChatMessage("Q")], **options)

    return Row(wrappers, ask, TEXT)


def calling(wrappers, **options):
    return Row(wrappers, lambda model: model.chat_with_tools(TOOLS, "Q", **options), CALL)


def an_object(sent):
    return Said(call=("Place", {"city": "Oslo"})) if sent.tools else Said('{"city": "Oslo"}')


def structuring(wrappers, schema, **options):
    def ask(model):
        return model.with_structured_output(schema, include_raw=True, **options).invoke("Q")["raw"]

    return Row(wrappers, ask, an_object)


def streamed(model):
    first, *others = (model.bind_tools([weather])).stream("Q")
    return sum(others, first)


def streamed_chat(model):
    return list(model.stream_chat_with_tools(TOOLS, "Q"))[-1]


def picture():
    return ImageBlock(image=base64.b64decode(PNG))


ROWS = {
    "text": invoking(LANGCHAIN),
    "two system messages": invoking(
        LANGCHAIN, [SystemMessage("A."), SystemMessage("B."), HumanMessage("Q", name="al")]
    ),
    "only a system message": invoking([*OPENAI, "ChatOllama"], [SystemMessage("Say hello.")]),
    "an image": invoking(LANGCHAIN, [HumanMessage([{"type": "text", "text": "Where?"}, IMAGE])]),
    "only an image": invoking(LANGCHAIN, [HumanMessage([IMAGE])]),
    "an earlier image": invoking(LANGCHAIN, [HumanMessage([IMAGE]), AIMessage("A dot."), HumanMessage("Where?")]),
    "a file": invoking(CHOOSING, [HumanMessage([PDF, {"type": "text", "text": "Sum it up."}])]),
    "an image from a tool": invoking(
        ["ChatAnthropic"], [HumanMessage("Q"), EARLIER_CALL, ToolMessage([IMAGE], tool_call_id="call_0")]
    ),
    "cache_control": invoking(["ChatAnthropic"], [SystemMessage([CACHED]), HumanMessage([CACHED, CACHED])]),
    "cache_control for the call": invoking(["ChatAnthropic"], cache_control={"type": "ephemeral"}),
    "a reply to go on with": invoking(["ChatAnthropic"], [HumanMessage("Q"), AIMessage("It")]),
    "stop": invoking(["ChatOpenAI", "ChatAnthropic", "ChatGoogleGenerativeAI", "ChatOllama"], stop=["END"]),
    "OpenAI's options": invoking(OPENAI, reasoning_effort="low", service_tier="flex", prompt_cache_key="k", user="u"),
    "Anthropic's options": invoking(["ChatAnthropic"], top_k=3, service_tier="auto", max_tokens=9),
    "Gemini's options": invoking(["ChatGoogleGenerativeAI"], thinking_budget=0),
    "Ollama's options": invoking(["ChatOllama"], keep_alive="1m"),
    "json_object": Row(OPENAI, lambda model: model.invoke("Q", response_format={"type": "json_object"}), an_object),
    "thinking": Row(LANGCHAIN, lambda model: model.invoke("Q"), Said("Oslo", thinks=True)),
    "cut off": Row(LANGCHAIN, lambda model: model.invoke("Q"), Said("The", is_cut_off=True)),
    "tools": binding(LANGCHAIN),
    "a named tool": binding(CHOOSING, tool_choice="weather"),
    "any tool": binding(LANGCHAIN, tool_choice="any"),
    "no tool": binding([*OPENAI, "ChatGoogleGenerativeAI"], said=TEXT, tool_choice="none"),
    "no tool of Claude's": binding(["ChatAnthropic"], said=TEXT, tool_choice={"type": "none"}),
    "strict": binding([*OPENAI, "ChatAnthropic"], strict=True, parallel_tool_calls=False),
    "a cached tool": binding(["ChatAnthropic"], [tool(weather, extras={"cache_control": {"type": "ephemeral"}})]),
    "OpenAI's search": binding(["ChatOpenAI-responses"], [{"type": "web_search"}, weather]),
    "only its search": binding(["ChatOpenAI-responses"], [{"type": "web_search"}], TEXT, tool_choice="web_search"),
    "Claude's search": binding(["ChatAnthropic"], [weather, {"type": "web_search_20250305", "name": "web_search"}]),
    "Gemini's search": binding(["ChatGoogleGenerativeAI"], [{"google_search": {}}], TEXT),
    "an object": structuring(LANGCHAIN, Place),
    "an object by a call": structuring(LANGCHAIN, Place, method="function_calling"),
    "a dict by a call": structuring(LANGCHAIN, Place.model_json_schema(), method="function_calling"),
    "an object in JSON mode": structuring([*OPENAI, "ChatOllama"], Place, method="json_mode"),
    "a stream": Row(LANGCHAIN, streamed, Said("It is Oslo.")),
    "a stream of thinking": Row(LANGCHAIN, streamed, Said("It is Oslo.", thinks=True)),
    "a streamed call": Row(LANGCHAIN, streamed, CALL),
    "chat": chatting(LLAMA_INDEX),
    "chat with a history": chatting(
        LLAMA_INDEX,
        ChatMessage("A.", role="system"),
        ChatMessage("Q"),
        ChatMessage("R", role="assistant"),
        ChatMessage("S"),
    ),
    "chat with only a system message": chatting(["OpenAI", "Ollama"], ChatMessage("Say hello.", role="system")),
    "chat with an image": chatting(LLAMA_INDEX, ChatMessage(blocks=[TextBlock(text="Where?"), picture()])),
    "chat with a cache point": chatting(
        ["Anthropic"],
        *(
            ChatMessage(
                role=role, blocks=[TextBlock(text="A."), CachePoint(cache_control=CacheControl(type="ephemeral"))]
            )
            for role in ("system", "user")
        ),
    ),
    "chat with OpenAI's options": chatting(["OpenAI", "OpenAIResponses"], service_tier="flex", user="u"),
    "chat with Anthropic's options": chatting(["Anthropic"], top_k=3),
    "chat with Gemini's options": chatting(["GoogleGenAI"], generation_config={"top_k": 3}),
    "chat with Ollama's options": chatting(["Ollama"], think=True),
    "chat with thinking": Row(LLAMA_INDEX, lambda model: model.chat([ChatMessage("Q")]), Said("Oslo", thinks=True)),
    "chat with tools": calling(LLAMA_INDEX, allow_parallel_tool_calls=False),
    "chat with a required tool": calling(LLAMA_INDEX, tool_required=True, allow_parallel_tool_calls=True),
    "chat with a named tool": calling(["OpenAI", "GoogleGenAI"], tool_choice="weather"),
    "chat with strict tools": calling(["OpenAI", "OpenAIResponses"], strict=True, allow_parallel_tool_calls=False),
    "a streamed chat": Row(LLAMA_INDEX, streamed_chat, Said("It is Oslo.")),
    "a streamed chat with a call": Row(LLAMA_INDEX, streamed_chat, CALL),
}


def without_logprobs(body):
    body = {key: value for key, value in body.items() if key not in ("logprobs", "top_logprobs")}
    return {**body, "include": [one for one in body.get("include") or () if "logprobs" not in one]}


def what_it_says(reply):
    """Without the ids that a wrapper makes up anew each time."""
    if isinstance(reply, AIMessage):
        calls = [(call["name"], call["args"], call["id"].startswith("call_")) for call in reply.tool_calls]
        own_id = None if reply.id.startswith("lc_") else reply.id
        return reply.content, calls, own_id, reply.usage_metadata, sorted(reply.additional_kwargs)
    blocks = [block.model_dump(exclude={"tool_call_id"}) for block in reply.message.blocks]
    return type(reply), blocks, sorted(reply.message.additional_kwargs)


@pytest.mark.parametrize(("name", "wrapper"), [(name, one) for name, row in ROWS.items() for one in row.wrappers])
def test_a_wrapped_model_is_asked_and_answers_as_it_does_alone(voters, name, wrapper):
    row, voter = ROWS[name], voters(wrapper)
    voter.model = voter.wrapper(temperature=0.7)
    voter.provider.answer = row.said if callable(row.said) else lambda _: row.said
    alone, wrapped = row.ask(voter.model), row.ask(voter.adapter())
    own_body, our_body = map(without_logprobs, voter.provider.bodies)
    assert our_body == own_body
    assert what_it_says(wrapped) == what_it_says(alone)
    own, ours = (one.response_metadata if voter.is_langchain else one.additional_kwargs for one in (alone, wrapped))
    own = {key: value for key, value in own.items() if key != "logprobs"}
    assert {key: ours.get(key) for key in own} == own
    assert {"informed", "claims", "cost", "calls"} <= json.loads(json.dumps(ours["pedal"])).keys()
    assert ours["pedal"]["usage"]["total_tokens"] == 13


@pytest.mark.parametrize("wrapper", LLAMA_INDEX)
def test_a_predicted_object_is_asked_for_as_it_is_alone(voters, wrapper):
    voter = voters(wrapper)
    voter.provider.answer = an_object
    for model in (voter.model, voter.adapter()):
        assert model.structured_predict(Place, PromptTemplate("Q")) == Place(city="Oslo")
    own, ours = map(without_logprobs, voter.provider.bodies)
    if wrapper in ("Anthropic", "OpenAIResponses"):  # alone, they leave out the LLM's own settings
        own.pop("tool_choice", None)
        ours = {key: ours.get(key) for key in own}
    assert ours == own
