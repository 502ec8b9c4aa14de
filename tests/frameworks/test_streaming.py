"""A lone voter's reply is shown while it is written. No other voter's ever is."""

import asyncio

import pytest
from langchain_core.callbacks import BaseCallbackHandler, get_usage_metadata_callback
from langchain_core.language_models import FakeListChatModel
from langchain_core.language_models.fake_chat_models import FakeListChatModelError
from langchain_core.runnables import RunnableLambda
from langgraph.graph import START, MessagesState, StateGraph
from llama_index.core.llms import ChatMessage
from llama_index.core.tools import FunctionTool

from ensembles import ContextOverflowError, IncompleteOutputError, Pedal
from ensembles.backends.streaming import Piece, Trimmer
from ensembles.members import FakeMember
from langchain_ensembles import ChatPedal, ChatPToco
from llama_index.llms.ensembles import PedalLLM
from tests.support.providers import Failure, Said
from tests.support.wrappers import all_but, only, weather

TEXT = "It is Oslo."


def saying(text, **options):
    return FakeListChatModel(responses=[text], **options)


class Tokens(BaseCallbackHandler):
    def __init__(self):
        self.heard = []

    def on_llm_new_token(self, token, **_):
        self.heard.append(token)


async def streams(model):
    """The texts and the details of the chunks of its sync and its async stream."""
    if isinstance(model, ChatPedal):
        both = list(model.stream("Q")), [one async for one in model.astream("Q")]
        return [[(one.text, one.response_metadata) for one in chunks] for chunks in both]
    messages = [ChatMessage("Q")]
    both = (
        await asyncio.to_thread(lambda: list(model.stream_chat(messages))),
        [one async for one in await model.astream_chat(messages)],
    )
    return [[(one.delta or "", one.additional_kwargs) for one in chunks] for chunks in both]


async def test_a_lone_hosted_model_streams_with_the_confidence_last(voter):
    voter.provider.says(Said("It is"))
    whole = voter.pedal().ask("Q")
    for chunks in await streams(voter.adapter()):
        assert [text for text, _ in chunks if text] == ["It", " is"]
        assert [one["confidence"] for _, one in chunks if "confidence" in one] == [chunks[-1][1]["confidence"]]
        assert chunks[-1][1]["confidence"] == pytest.approx(whole.confidence)
        assert chunks[-1][1]["pedal"]["usage"]["total_tokens"] == 13


@pytest.mark.parametrize("adapter", [ChatPedal, PedalLLM])
async def test_a_lone_local_model_streams(adapter):
    models = [FakeMember(TEXT), *([ChatPToco([FakeMember(TEXT)])] if adapter is ChatPedal else [])]
    for model in models:
        for chunks in await streams(adapter([model])):
            texts = [text for text, _ in chunks if text]
            assert ("".join(texts), len(texts) > 1, chunks[-1][1]["pedal"]["informed"]) == (TEXT, True, True)


@pytest.mark.parametrize("adapter", [ChatPedal, PedalLLM])
@pytest.mark.parametrize(("count", "options"), [(2, {}), (1, {"min_confidence": 0.1})])
async def test_a_reply_that_could_be_replaced_comes_whole(adapter, count, options):
    for chunks in await streams(adapter([FakeMember(TEXT) for _ in range(count)], **options)):
        assert [text for text, _ in chunks] == [TEXT]


def test_a_lone_model_streams_an_answer_from_passages():
    chunks = list(ChatPedal([saying(TEXT)]).stream({"question": "Which city?", "context": [TEXT, "Bergen is wet."]}))
    assert ([one.text for one in chunks[:-1]], len(chunks[-1].response_metadata["pedal"]["claims"])) == (list(TEXT), 1)


def test_the_first_chunk_comes_before_the_rest_is_written_and_a_broken_stream_is_not_begun_again():
    shown = []
    with pytest.raises(FakeListChatModelError):
        shown.extend(chunk.text for chunk in ChatPedal([saying(TEXT, error_on_chunk_number=2)]).stream("Q"))
    assert shown == ["I", "t"]


@only("ChatOpenAI", "OpenAI")
def test_a_stream_that_has_not_begun_is_asked_for_again(voter, waits):
    voter.provider.says(Failure("Down.", 503), Failure("No logprobs here."), Said(TEXT))
    pedal = voter.pedal()
    *pieces, decision = pedal.run_streaming(pedal.steps("Q"))
    assert ("".join(piece.text for piece in pieces), decision.text, len(voter.provider.requests)) == (TEXT, TEXT, 3)


@all_but("GoogleGenAI")  # which raises
def test_a_stream_that_was_cut_off_keeps_its_text_and_says_so(voter):
    voter.provider.says(Said("It is", is_cut_off=True))
    pedal = voter.pedal()
    *_, decision = pedal.run_streaming(pedal.steps("Q"))
    assert (decision.text, decision.finish_reason) == ("It is", "length")


def test_half_a_call_is_never_shown(voter):
    voter.provider.says(Said(call=("weather", {"city": "Os"}), is_cut_off=True))
    model, shown = voter.adapter(), []
    with pytest.raises(IncompleteOutputError):
        if voter.is_langchain:
            shown.extend(chunk.tool_call_chunks for chunk in model.bind_tools([weather]).stream("Q"))
        else:
            responses = model.stream_chat_with_tools([FunctionTool.from_defaults(weather)], "Q")
            shown.extend(model.get_tool_calls_from_response(one, error_on_no_tool_call=False) for one in responses)
    assert not any(shown)


@only("ChatAnthropic", "ChatOpenAI")
def test_a_streamed_call_is_counted_once_and_names_its_model(voter):
    with get_usage_metadata_callback() as counter:
        first, *others = voter.adapter().stream("Q")
    message = sum(others, first)
    assert (message.response_metadata["model_name"], message.usage_metadata["total_tokens"]) == ("m", 13)
    assert {name: usage["total_tokens"] for name, usage in counter.usage_metadata.items()} == {"m": 13}


def in_a_function(text):
    return lambda messages: saying(text).invoke(messages).text


@pytest.mark.parametrize(
    "voters",
    [
        [saying(TEXT)],
        [saying("Bergen."), saying(TEXT), saying(TEXT)],
        [in_a_function("Bergen."), in_a_function(TEXT), RunnableLambda(lambda x: x) | saying(TEXT)],
    ],
)
async def test_an_app_is_shown_the_answer_once_and_nothing_else(voters):
    model, tokens = ChatPedal(voters), Tokens()
    graph = StateGraph(MessagesState).add_node("answer", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph = graph.add_edge(START, "answer").compile()
    shown = [message.text for message, _ in graph.stream({"messages": "Q"}, stream_mode="messages")]
    assert ("".join(shown), len(shown) > 2) == (TEXT, len(voters) == 1)
    for app, input in ((model, "Q"), (graph, {"messages": "Q"})):
        events = [event async for event in app.astream_events(input) if event["event"] == "on_chat_model_stream"]
        assert "".join(event["data"]["chunk"].text for event in events) == TEXT
    list(model.stream("Q", {"callbacks": [tokens]}))
    assert "".join(tokens.heard) == TEXT


async def test_a_plain_pedal_in_a_chain_shows_no_voters_tokens():
    chain = RunnableLambda(lambda question: Pedal([saying("a"), saying("a")]).ask(question).text)
    assert "on_chat_model_stream" not in {event["event"] async for event in chain.astream_events("Q")}


@pytest.mark.parametrize(
    "texts", [[" ", "\nIt", " ", "is", " Oslo.", "\n"], ["<think>", "Hm", ".</th", "ink>\n", "\nIt is", " Oslo."]]
)
def test_the_pieces_add_up_to_the_answer(texts):
    trimmer = Trimmer()
    assert "".join(trimmer.trimmed(Piece(text)).text for text in texts) == TEXT


@only("ChatOllama")
def test_an_overflow_that_shows_only_at_the_end_does_not_start_a_second_reply(voter):
    voter.model = voter.wrapper(num_ctx=2048)
    voter.provider.says(Said(TEXT, changes={"prompt_eval_count": 2048}), Said("Bergen."))
    model = voter.adapter(examples=[{"question": "A", "answer": "B"}], n_prompts=1, n_shots=1)
    with pytest.raises(ContextOverflowError):
        list(model.stream("Q"))
    assert len(voter.provider.requests) == 1
