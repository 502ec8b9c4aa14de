"""What providers and their wrappers really send, where that differs from the plain case."""

import pytest
from langchain.chat_models import init_chat_model
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import ConfigurableField, RunnableLambda
from llama_index.core.llms import MockLLM
from pydantic import BaseModel

from ensembles import ContextOverflowError, IncompleteOutputError, InvalidInputError, Pedal, Usage
from ensembles.backends import retries
from ensembles.backends.hosted.replies import finish_reason, token_logprobs
from ensembles.members import FakeMember
from langchain_ensembles import ChatPedal
from llama_index.llms.ensembles import PedalLLM
from tests.support.providers import Failure, Said
from tests.support.wrappers import all_but, only, weather

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


class Place(BaseModel):
    city: str


def replying(content, **fields):
    return FakeMessagesListChatModel(responses=[AIMessage(content, **fields)])


def a_choice(reason="stop", **message):
    return {"choices": [{"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}]}


@pytest.mark.parametrize(
    ("details", "reason"),
    [
        ({}, None),
        ({"finish_reason": "STOP"}, "stop"),
        ({"finish_reason": "stopstop"}, "stop"),
        ({"finish_reason": "stop", "stop_reason": "END"}, "stop"),
        ({"finish_reason": "eos", "normalized_finish_reason": "other"}, "stop"),
        ({"finish_reason": "model_length"}, "length"),
        ({"finish_reason": "error"}, "incomplete"),
        ({"stopReason": "malformed_model_output"}, "incomplete"),
        ({"finish_reason": "pause_turn", "normalized_finish_reason": "other"}, "incomplete"),
        ({"finish_reason": "OTHER", "normalized_finish_reason": "other"}, "incomplete"),
        ({"finish_reason": "other"}, "incomplete"),
        ({"status": "failed"}, "incomplete"),
    ],
)
def test_only_a_reason_that_is_known_to_mean_an_end_is_one(details, reason):
    assert finish_reason(details) == reason


@only("ChatOpenAI", "OpenAI")
def test_a_reply_that_failed_is_not_whole_and_is_no_object(voter):
    voter.provider.says(Said(changes=a_choice("error", content='{"city": "Oslo"}')))
    assert voter.pedal().ask("Q").finish_reason == "incomplete"
    with pytest.raises(IncompleteOutputError, match="did not finish"):
        voter.pedal().ask("Q", json_schema=Place.model_json_schema())


@only("ChatOpenAI", "OpenAI")
def test_a_refusal_is_kept(voter):
    voter.provider.says(Said(changes=a_choice(content=None, refusal="I cannot.")))
    decision = voter.pedal().ask("Q")
    assert (decision.text, decision.finish_reason) == ("I cannot.", "content_filter")
    if voter.is_langchain:
        assert voter.reply().content_blocks == voter.model.invoke("Q").content_blocks


@only("ChatOllama", "Ollama")
@pytest.mark.parametrize(
    ("words", "read", "fits"), [(1500, 1520, True), (2000, 1026, False), (2000, 2048, False), (3000, 9, False)]
)
def test_a_prompt_that_ollama_would_cut_is_an_overflow(voter, words, read, fits):
    voter.model = voter.wrapper(**{"num_ctx" if voter.is_langchain else "context_window": 2048})
    voter.provider.says(Said("Oslo", changes={"prompt_eval_count": read}))
    pedal = voter.pedal()
    (result,) = pedal.ask_many(["word " * words], return_exceptions=True)
    assert (isinstance(result, ContextOverflowError), pedal.window) == (not fits, 2048)


def test_thinking_in_the_text_is_not_compared():
    voters = [replying(f"<think>\n{thought}\n</think>\n\nOslo") for thought in ("Not Bergen.", "The king is there.")]
    decision = Pedal([*voters, replying("It opened in the template.\n</think>\n\nOslo")]).ask("Q")
    assert (decision.text, decision.confidence, decision.decided_by) == ("Oslo", 1, "agreement")
    assert Pedal(replying("Close it with </think>.")).ask("Q").text == "Close it with </think>."


@pytest.mark.parametrize(
    ("tokens", "text", "thinking", "counted"),
    [
        (["Oslo", " is", " Oslo"], "Oslo is Oslo", "", 3),
        (["<think>", "Oslo", "?", "</think>", "Os", "lo"], "Oslo", "", 2),
        (["Hm", " Oslo", "?", "Os", "lo"], "Oslo", "", 2),
        (["Hm", " so", "<call>", "{}"], "", "Hm so", 2),
        (["Os", "lo"], "Oslo", "Oslo", 2),
    ],
)
def test_only_the_answers_tokens_count(tokens, text, thinking, counted):
    entries = [{"token": token, "logprob": -place} for place, token in enumerate(tokens)]
    assert token_logprobs({"logprobs": entries}, text, thinking) == tuple(e["logprob"] for e in entries[-counted:])


def test_bedrocks_thinking_goes_back_to_its_author_only():
    thought = {"type": "reasoning_content", "reasoning_content": {"text": "Hm.", "signature": "signed"}}
    message = ChatPedal([replying([thought, {"type": "text", "text": "Oslo"}])]).invoke("Q")
    seen, member = [], FakeMember("ok")
    other = RunnableLambda(lambda messages: seen.append(messages[1].content) or "ok")
    ChatPedal([member, other]).invoke([HumanMessage("Q"), message, HumanMessage("R")])
    assert (message.content[0], seen, "Hm." in member.prompts[0]) == (thought, ["Oslo"], False)


def test_an_outage_is_known_wherever_its_status_is_kept():
    bedrocks = Exception("ServiceUnavailableException")
    bedrocks.response = {"ResponseMetadata": {"HTTPStatusCode": 503, "HTTPHeaders": {"retry-after": "2"}}}
    assert (retries.is_transient(bedrocks), retries.retry_after(bedrocks)) == (True, 2)
    assert [retries.is_transient(ValueError({"code": code})) for code in (502, 400)] == [True, False]


@only("ChatOpenAI", "ChatAnthropic", "Anthropic")
@pytest.mark.parametrize(("own_retries", "max_attempts", "requests"), [(0, 3, 3), (2, 3, 3), (3, 3, 4), (1, 4, 4)])
def test_our_retries_do_not_multiply_the_wrappers(voter, waits, own_retries, max_attempts, requests):
    voter.model = voter.wrapper(max_retries=own_retries)
    voter.provider.says(Failure("Down.", 503, {"retry-after-ms": 1}))
    with pytest.raises(Exception, match="Down"):
        voter.pedal(max_attempts=max_attempts).ask("Q")
    assert len(voter.provider.requests) == requests


@only("ChatOpenAI")
def test_a_configurable_model_is_asked_as_the_calls_config_says(voter):
    named = init_chat_model(
        "gpt-4o", model_provider="openai", configurable_fields=["model"], base_url=voter.provider.url, api_key="k"
    )
    for model in (named, voter.model.configurable_fields(model_name=ConfigurableField("model"))):
        voter.provider.reset()
        wrapped = ChatPedal([model], cache=InMemoryCache()).bind_tools([weather])
        messages = [wrapped.invoke("Q", {"configurable": {"model": name}}) for name in ("a", "b", "a")]
        assert [(body["model"], len(body["tools"])) for body in voter.provider.bodies] == [("a", 1), ("b", 1)]
        assert messages[0].response_metadata["pedal"]["informed"]


@only("ChatOpenAI")
def test_a_voters_own_cache_tells_its_settings_apart(voter):
    voter.model = voter.wrapper(cache=InMemoryCache())
    voter.model.invoke("Q")
    for limit in (5, 9, 5):
        voter.reply(max_tokens=limit)
    assert voter.provider.sent("max_tokens") == [None, 5, 9]


def test_a_lone_voter_and_escalate_to_keep_their_temperature_and_compared_ones_are_greedy(voter):
    voter.model = voter.wrapper(temperature=0.7)
    voter.reply()
    voter.provider.says(Said("a"), Said("b"), Said("c"))
    voter.adapter(voter.model, min_confidence=1, escalate_to=voter.model).pedal.ask("Q")
    temperatures = voter.provider.sent("temperature")
    assert (temperatures[:3], temperatures[-1]) == ([0.7, 0, 0], 0.7)


@only("ChatOpenAI")
@pytest.mark.parametrize(
    ("content", "options", "word"), [([IMAGE], {}, "image_url"), ("Q", {"service_tier": "flex"}, "service_tier")]
)
def test_a_voter_that_cannot_take_something_says_so_by_name(voter, content, options, word):
    message = voter.adapter(member := FakeMember("no")).invoke([HumanMessage(content)], **options)
    (failure,) = message.response_metadata["pedal"]["failures"]
    assert (message.text, member.name in failure, word in failure) == ("Oslo", True, True)


@all_but("ChatGoogleGenerativeAI")  # which ignores it when it is asked alone too
def test_a_hosted_voter_refuses_an_option_that_it_lacks(voter):
    with pytest.raises(InvalidInputError, match="does not take the option colour"):
        voter.reply(colour="red")


def test_an_unknown_llm_takes_an_option_as_a_field_or_warns():
    assert PedalLLM([MockLLM()]).complete("Q", max_tokens=2).text == "text text"
    with pytest.warns(UserWarning, match="MockLLM has no field for top_p"):
        PedalLLM([MockLLM()]).complete("Q", top_p=0.5)


@only("ChatOpenAI")
def test_an_image_and_a_mark_outlast_a_template_and_a_system_prompt(voter):
    marked = {"type": "text", "text": "Where?", "cache_control": {"type": "ephemeral"}}
    messages = [{"role": "system", "content": [marked]}, {"role": "user", "content": [marked, IMAGE]}]
    Pedal(voter.model, system="Be brief.", prompt="Q: {question}").ask(messages)
    assert [one["content"] for one in voter.provider.bodies[0]["messages"]] == [
        "Be brief.",
        [marked],
        [IMAGE, {**marked, "text": "Q: Where?"}],
    ]


def test_a_fit_on_text_is_not_calibrated_for_an_image():
    rows = [{"question": f"Ticket {number}", "answer": "ab"[number % 2]} for number in range(40)]
    pedal = Pedal(lambda _: "a").fit(rows, embedder=None)
    messages = [{"role": "user", "content": [{"type": "text", "text": "Ticket 2"}, IMAGE]}]
    assert (pedal.ask("Ticket 2").calibrated, pedal.ask(messages).calibrated) == (True, False)


@only("ChatOpenAI", "ChatOllama")
@pytest.mark.parametrize("said", [Said('{"town": "Oslo"}'), Said('{"city": "Os', is_cut_off=True)])
async def test_include_raw_fills_parsing_error(voter, said):
    voter.provider.says(said)
    model = voter.adapter().with_structured_output(Place, include_raw=True)
    results = [model.invoke("Q"), await model.ainvoke("Q"), *model.batch(["Q"]), *model.stream("Q")]
    assert [(one["parsed"], isinstance(one["parsing_error"], Exception)) for one in results] == [(None, True)] * 4
    assert len(voter.provider.requests) == 4
    if voter.name == "ChatOllama":  # OpenAI's client parses the reply itself, and keeps it
        assert results[0]["raw"].text == said.text


USAGES = {
    "OpenAIChat": {
        "usage": {
            "prompt_tokens": 90,
            "completion_tokens": 40,
            "total_tokens": 130,
            "prompt_tokens_details": {"cached_tokens": 80},
            "completion_tokens_details": {"reasoning_tokens": 30},
        }
    },
    "Gemini": {
        "usageMetadata": {
            "promptTokenCount": 90,
            "candidatesTokenCount": 10,
            "thoughtsTokenCount": 30,
            "cachedContentTokenCount": 80,
            "totalTokenCount": 130,
        }
    },
    "Anthropic": {
        "usage": {
            "input_tokens": 4,
            "output_tokens": 40,
            "cache_read_input_tokens": 80,
            "cache_creation_input_tokens": 6,
        }
    },
}


@only("ChatOpenAI", "OpenAI", "ChatGoogleGenerativeAI", "GoogleGenAI", "ChatAnthropic", "Anthropic")
def test_cached_and_reasoning_tokens_are_counted(voter):
    api = type(voter.provider.api).__name__
    voter.provider.says(Said("Oslo", changes=USAGES[api]))
    pedal = voter.pedal()
    for decision in (pedal.ask("Q"), list(pedal.run_streaming(pedal.steps("Q")))[-1]):
        assert decision.usage == (Usage(90, 40, 80, 6, 0) if api == "Anthropic" else Usage(90, 40, 80, 0, 30))
        assert decision.answer.provider == {"OpenAIChat": "openai", "Gemini": "google_genai"}.get(api, "anthropic")


@only("OpenAI")
def test_llama_indexs_raw_reply_is_still_the_providers(voter):
    raw = voter.adapter(voter.wrapper()).complete("Q").raw
    assert (raw.id, raw.usage.total_tokens, raw["usage"]["total_tokens"]) == ("1", 13, 26)
