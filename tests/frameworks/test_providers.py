"""Each framework's real wrapper of each provider as a voter, against a loopback stand-in for its API."""

import functools
import json

import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import HumanMessage
from llama_index.core.callbacks import CallbackManager, TokenCountingHandler
from llama_index.core.llms import ChatMessage

from ensembles import ContextOverflowError, IncompleteOutputError, InvalidInputError, Usage
from ensembles.backends.calls import Call
from ensembles.errors import InvalidOutputError
from ensembles.members import FakeMember
from tests.support.providers import LOGPROBS, SIGNATURE, THOUGHT, Failure, Said
from tests.support.wrappers import WRAPPERS, all_but, only, weather

pytestmark = pytest.mark.filterwarnings("ignore:.*refuses temperature 0")

WITH_SEED = {"ChatOpenAI", "ChatGoogleGenerativeAI", "ChatOllama", "OpenAI", "GoogleGenAI", "Ollama"}
WITH_LOGPROBS = {"ChatOpenAI", "ChatOpenAI-responses", "ChatOllama", "OpenAI", "OpenAIResponses"}
PLACE = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
OSLO = {"city": "Oslo"}
WEATHER = {"type": "function", "function": {"name": "weather", "description": "The weather.", "parameters": PLACE}}


async def test_a_plain_answer(voter):
    pedal = voter.pedal(max_tokens=7, method="greedy")
    for decision in (pedal.ask("Q"), await pedal.aask("Q")):
        assert (decision.text, decision.finish_reason, decision.usage) == ("Oslo", "stop", Usage(9, 4))
    assert (voter.provider.sent("temperature"), voter.provider.sent("max_tokens")) == ([0, 0], [7, 7])


def test_a_refused_temperature_is_dropped_for_good(voter):
    refusal = Failure("`temperature` is not supported with this model.")
    voter.provider.answer = lambda sent: refusal if sent.temperature in (0, 0.5) else Said("Oslo")
    pedal = voter.pedal(method="greedy")
    with pytest.warns(UserWarning, match="refuses temperature 0"):
        assert [pedal.ask("Q").text, pedal.ask("Q").text] == ["Oslo", "Oslo"]
    assert [temperature == 0 for temperature in voter.provider.sent("temperature")] == [True, False, False]
    sampled, greedy = pedal.models[0].ask([Call("Q", temperature=0.5), Call("Q")], None)
    assert (type(sampled), greedy.text) == (InvalidInputError, "Oslo")


@only("ChatAnthropic")
@pytest.mark.parametrize("has_fallback", [False, True])
def test_a_wrapper_may_refuse_the_temperature_itself(voter, has_fallback):
    model = voter.wrapper(model="claude-sonnet-5-5")
    voter.model = model.with_fallbacks([FakeListChatModel(responses=["Bergen"])]) if has_fallback else model
    assert (voter.pedal(method="greedy").ask("Q").text, voter.provider.sent("temperature")) == ("Oslo", [None])


@only("ChatOpenAI", "OpenAI")
def test_a_rate_limit_does_not_bring_a_refused_temperature_back(voter, waits):
    voter.provider.says(Failure("Unsupported value: 'temperature'"), Failure("Slow down", 429), Said("Oslo"))
    assert voter.pedal(method="greedy").ask("Q").text == "Oslo"
    assert [temperature == 0 for temperature in voter.provider.sent("temperature")] == [True, False, False]


def test_samples_need_no_seed(voter):
    results = voter.backend().ask([Call("Q", temperature=0.5, seed=seed) for seed in (1, 2)], None)
    assert ([result.text for result in results], voter.provider.sent("temperature")) == (["Oslo"] * 2, [0.5] * 2)


def test_the_callers_seed_is_sent_or_refused(voter):
    if voter.name in WITH_SEED:
        assert (voter.reply(seed=5).text, voter.provider.sent("seed")) == ("Oslo", [5])
    else:
        with pytest.raises(InvalidInputError, match="does not take the option seed"):
            voter.reply(seed=5)


def test_a_timeout_is_taken_or_refused(voter):
    if "Ollama" in voter.name:
        with pytest.raises(InvalidInputError, match="does not take the option timeout"):
            voter.reply(timeout=300)
    else:
        assert voter.reply(timeout=300).text == "Oslo"


def test_stop_strings_hold_even_where_the_provider_has_none(voter):
    voter.provider.says(Said("Oslo END and more"))
    assert voter.reply(stop=["END"]).text == "Oslo"


@all_but("GoogleGenAI")  # which raises, and keeps the text to itself
def test_a_reply_that_was_cut_off_says_so(voter):
    voter.provider.says(Said("The Nile, the", is_cut_off=True))
    decision = voter.pedal().ask("Q")
    assert (decision.text, decision.finish_reason) == ("The Nile, the", "length")


def test_half_an_object_or_a_call_is_no_answer(voter):
    voter.provider.says(Said('{"city": "Os', is_cut_off=True), Said(call=("weather", {}), is_cut_off=True))
    for asked in ({"json_schema": PLACE}, {"tools": [WEATHER]}):
        with pytest.raises(IncompleteOutputError, match="Raise max_tokens"):
            voter.pedal().ask("Q", **asked)


def test_the_provider_enforces_a_schema(voter):
    voter.provider.answer = lambda sent: Said(json.dumps(OSLO) if sent.schema else "It is Oslo.")
    assert json.loads(voter.reply(json_schema=PLACE, stop=["END"]).text) == OSLO
    (sent,) = voter.provider.requests
    assert (sent.schema["properties"], sent.tools) == (PLACE["properties"], {})


def test_a_schema_need_not_be_an_object(voter):
    voter.provider.says(Said('{"value": ["a"]}'))
    assert voter.pedal().ask("Q", json_schema={"type": "array", "items": {"type": "string"}}).value == ["a"]


@only("ChatAnthropic", "ChatOpenAI", "Anthropic", "OpenAI")
def test_a_free_form_object_is_not_given_to_a_grammar_that_would_empty_it(voter):
    value = {"value": OSLO}
    voter.provider.answer = lambda sent: Said(call=("final_answer", value)) if sent.tools else Said(json.dumps(value))
    assert voter.pedal().ask("Q", json_schema={"type": "object"}).value == OSLO
    assert voter.provider.sent("schema") == [None]


def test_a_refused_schema_becomes_a_tool(voter):
    refusal = Failure("This model does not support a response schema.")
    voter.provider.answer = lambda sent: refusal if sent.schema else Said(call=("final_answer", OSLO))
    pedal = voter.pedal(json_schema=PLACE)
    assert [pedal.ask("Q").value, pedal.ask("Q").value] == [OSLO, OSLO]
    assert [list(tools) for tools in voter.provider.sent("tools")] == [[], ["final_answer"], ["final_answer"]]
    assert list(voter.provider.requests[-1].tools["final_answer"]["properties"]) == ["city"]


@all_but("ChatOllama", "Ollama")  # which has no way to force one
def test_a_tool_is_asked_for_where_it_cannot_be_forced(voter):
    def answer(said):
        refusal = Failure('tool_choice: type "tool" and "any" are not supported for this model.')
        voter.provider.answer = lambda sent: refusal if sent.forces_a_tool else said

    ask = functools.partial(voter.pedal().ask, "Q", tools=[WEATHER])
    answer(Said(call=("weather", OSLO)))
    assert ask(tool_choice="any").tool_calls[0].arguments == OSLO
    answer(Said(json.dumps(OSLO)))
    assert ask(json_schema=PLACE).value == OSLO
    with pytest.raises(InvalidOutputError, match="cannot be made to call a tool"):
        ask(tool_choice="weather")
    assert voter.provider.sent("forces_a_tool") == [True, False, False, False]
    _, for_a_call, for_a_value, _ = voter.provider.sent("history")
    assert ("calling one of the tools" in for_a_call, "JSON Schema" in for_a_value) == (True, True)


@all_but("ChatOpenAI", "OpenAI")  # the chat API keeps its thinking to itself
def test_the_winners_thinking_goes_back_to_its_provider(voter):
    voter.provider.says(Said(call=("weather", OSLO), thinks=True), Said("Rain.", thinks=True))
    assert voter.go_on(voter.call_a_tool()) == "Rain."
    history = voter.provider.requests[-1].history
    assert history.count(THOUGHT if voter.name in ("ChatOllama", "Ollama", "OpenAIResponses") else SIGNATURE) == 1
    assert history.count("Oslo") == 1


@only("ChatAnthropic", "ChatOpenAI-responses", "Anthropic", "GoogleGenAI")
def test_an_answer_with_thinking_reads_as_text_and_the_talk_goes_on(voter):
    voter.provider.says(Said("Oslo", thinks=True))
    if voter.is_langchain:
        message = voter.adapter().invoke("Q")
        history, text, blocks = [HumanMessage("Q"), message, HumanMessage("R")], message.text, message.content
    else:
        message = voter.adapter().chat([ChatMessage("Q")]).message
        history, text, blocks = [ChatMessage("Q"), message, ChatMessage("R")], message.content, message.blocks
    assert (text, THOUGHT in str(blocks[0]), voter.go_on(history)) == ("Oslo", True, "Oslo")
    member = FakeMember("ok")
    voter.model = member
    assert (voter.go_on(history), "Oslo" in member.prompts[0], THOUGHT in member.prompts[0]) == ("ok", True, False)


@only("ChatOllama", "Ollama")
def test_beside_tools_a_schema_is_also_in_the_prompt_since_ollama_forces_none(voter):
    voter.provider.answer = lambda sent: Said(json.dumps(OSLO) if "JSON Schema" in sent.history else "It is Oslo.")
    assert voter.pedal().ask("Q", tools=[WEATHER], json_schema=PLACE).value == OSLO


@only("ChatAnthropic", "ChatOpenAI-responses", "ChatGoogleGenerativeAI", "Anthropic", "OpenAIResponses", "GoogleGenAI")
def test_other_voters_are_not_sent_its_signature(voter, voters):
    voter.provider.says(Said(call=("weather", OSLO), thinks=True))
    history = voter.call_a_tool()
    for name in WRAPPERS:
        if name != voter.name and name.startswith("Chat") == voter.is_langchain:
            other = voters(name)
            assert other.go_on(history) == "Oslo"
            (sent,) = other.provider.sent("history")
            assert (name, SIGNATURE in sent, "signed" in sent, "rain" in sent) == (name, False, False, True)


@only("ChatAnthropic")
def test_an_agent_over_two_providers_sends_the_thinking_to_its_author_only(voter, voters):
    other = voters("ChatOllama")
    voter.provider.says(Said(call=("weather", OSLO), thinks=True), Said("Rain."))
    other.provider.answer = lambda sent: Said("Rain.") if "Oslo" in sent.history else Failure("Not now.")
    agent = create_agent(voter.adapter(other.model), [weather])
    assert agent.invoke({"messages": "Q"})["messages"][-1].text == "Rain."
    histories = [one.provider.requests[-1].history for one in (voter, other)]
    assert [("Oslo" in history, THOUGHT in history) for history in histories] == [(True, True), (True, False)]


@only("ChatAnthropic")
def test_a_saved_fit_holds_for_the_same_model_made_anew(voter, tmp_path):
    rows = [{"question": f"Question {n}", "answer": "Oslo" if n % 2 else "Bergen"} for n in range(30)]
    voter.pedal().fit(rows, embedder=None).save_config(tmp_path / "fit.json")
    voter.model = voter.wrapper(temperature=0.3)
    assert voter.pedal(config_file=tmp_path / "fit.json").ask("Question 31").calibrated


def test_an_overflow_is_ours(voter):
    voter.provider.says(Failure(voter.provider.api.overflow))
    with pytest.raises(ContextOverflowError) as raised:
        voter.reply()
    assert voter.provider.api.overflow in str(raised.value.__cause__)
    assert len(voter.provider.requests) == 1


def test_a_rate_limit_is_waited_out_and_is_no_overflow(voter, waits):
    voter.provider.says(Failure("Too many tokens: over the token limit.", 429, {"Retry-After": 7}), Said("Oslo"))
    assert (voter.reply().text, waits) == ("Oslo", [7])


def test_logprobs_are_asked_for_where_they_are_offered_and_stay_out_of_the_reply(voter):
    (completion,) = voter.backend().ask([Call("Q", logprobs=True)], None)
    assert (completion.text, completion.logprobs) == ("Oslo", LOGPROBS if voter.name in WITH_LOGPROBS else ())
    reply = completion.original
    assert not (reply.response_metadata.get("logprobs") if voter.is_langchain else reply.logprobs)


@only(*sorted(WITH_LOGPROBS))
@pytest.mark.parametrize("refusal", [Failure("You may not request logprobs.", 403), Failure("Bad request.")])
def test_refused_logprobs_cost_no_answer(voter, refusal):
    voter.provider.answer = lambda sent: refusal if sent.logprobs else Said("Oslo")
    backend = voter.backend()
    results = [backend.ask([Call("Q", logprobs=True)], None)[0] for _ in range(7)]
    assert [(result.text, result.logprobs) for result in results] == [("Oslo", ())] * 7
    assert sum(voter.provider.sent("logprobs")) == (1 if "logprobs" in refusal.message else 3)


@only(*sorted(WITH_LOGPROBS))
def test_a_stray_error_costs_one_call_its_logprobs(voter):
    voter.provider.says(Failure("Something went wrong."), Said("Oslo"))
    backend = voter.backend()
    assert [backend.ask([Call("Q", logprobs=True)], None)[0].logprobs for _ in range(2)] == [(), LOGPROBS]


def test_callbacks_count_each_call_once(voter):
    if voter.is_langchain:
        with get_usage_metadata_callback() as counter:
            message = voter.adapter(voter.wrapper()).invoke("Q")
        counted = sum(usage["input_tokens"] for usage in counter.usage_metadata.values())
        assert message.usage_metadata["input_tokens"] == 9
        assert message.response_metadata["pedal"]["usage"]["input_tokens"] == 18
    else:
        counter = TokenCountingHandler(tokenizer=str.split)
        voter.model.callback_manager = manager = CallbackManager([counter])
        voter.adapter(voter.wrapper(), callback_manager=manager).complete("Q")
        counted = counter.prompt_llm_token_count
    assert (counted, len(voter.provider.requests)) == (18, 2)


def test_a_signature_names_the_model_and_nothing_else(voter):
    elsewhere = {} if "Ollama" in voter.name else {"api_key": "another"}
    other = "claude-sonnet-4-5" if "Anthropic" in voter.name else "gpt-4o"
    signature = voter.backend().signature
    assert signature == f"{type(voter.model).__name__} {WRAPPERS[voter.name][2]('')['model']}"
    assert voter.backend(temperature=0.3, **elsewhere).signature == signature
    assert voter.backend(model=other).signature != signature


def test_an_identity_is_stable_and_tells_models_apart(voter):
    other = "claude-sonnet-4-5" if "Anthropic" in voter.name else "gpt-4o"
    assert voter.backend().identity == voter.backend().identity != voter.backend(model=other).identity
