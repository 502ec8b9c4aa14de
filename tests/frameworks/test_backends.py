"""A framework's model as a backend, whoever its provider is."""

import asyncio
import email.utils
import functools
import hashlib
import math
import pickle
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.language_models import LLM, FakeListChatModel
from langchain_core.runnables import RunnableLambda
from llama_index.core.llms import MockLLM
from pydantic import create_model

import langchain_ensembles
from ensembles import ContextOverflowError, InvalidInputError
from ensembles.backends import retries
from ensembles.backends.calls import Call
from ensembles.backends.hosted.backend import MAX_OPEN_CALLS
from ensembles.backends.hosted.identity import identity_of
from ensembles.backends.langchain import backend as langchain
from ensembles.members import FakeMember
from langchain_ensembles import ChatPedal, ChatPToco
from llama_index.llms.ensembles import PTocoLLM
from llama_index.llms.ensembles import asking as llama_index
from tests.support.fakes import call_text

TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object", "properties": {}}}}]
OURS = {
    "ChatPToco": lambda member: (langchain.adapt(ChatPToco([member])), langchain.Context()),
    "ChatPToco, untraced": lambda member: (langchain.adapt(ChatPToco([member])), None),
    "ChatPToco, bound": lambda member: (langchain.adapt(ChatPToco([member]).bind(logprobs=False)), None),
    "LlamaIndex": lambda member: (llama_index.adapt(PTocoLLM([member])), llama_index.Context()),
    "LlamaIndex, asked": lambda member: (llama_index.Asker(PTocoLLM([member])), None),
    "text": lambda member: (langchain.Asker(langchain_ensembles.PTocoLLM([member])), None),
    "text, bound": lambda member: (langchain.adapt(langchain_ensembles.PTocoLLM([member]).bind(max_tokens=9)), None),
}


class Text(LLM):
    model_name: str = "text"
    source: Any = None
    batches: list = []  # noqa: RUF012
    _inner: Any = None

    @property
    def _llm_type(self):
        return "text"

    def _generate(self, prompts, *args, **kwargs):
        self.batches.append(len(prompts))
        return super()._generate(prompts, *args, **kwargs)

    async def _agenerate(self, prompts, stop=None, run_manager=None, **kwargs):
        return self._generate(prompts, stop, **kwargs)

    def _call(self, prompt, stop=None, run_manager=None, **kwargs):
        return prompt


def failing(error):
    def fail(_):
        raise error

    return langchain.Asker(RunnableLambda(fail))


def error_of(kind, message, **fields):
    return type(kind, (Exception,), fields)(message)


@pytest.mark.parametrize("name", OURS)
def test_our_own_models_give_logprobs_and_show_them_only_on_request(name):
    backend, context = OURS[name](FakeMember({"ac": 0.75, "bc": 0.25}))
    calls = [Call("Q", logprobs=True), Call("Q", logprobs=True, options={"logprobs": True}), Call("Q")]
    voted, shown, plain = backend.ask(calls, context)
    assert [math.exp(one) for one in voted.logprobs] == pytest.approx([0.75, 1, 1])
    assert (shown.logprobs, plain.logprobs) == (voted.logprobs, ())
    if not name.startswith("text"):  # which returns nothing but text
        assert ["'bytes'" in repr(one.original) for one in (voted, shown)] == [False, True]


@pytest.mark.parametrize("name", [name for name in OURS if not name.startswith("text")])
def test_logprobs_cover_a_tool_call(name):
    backend, context = OURS[name](FakeMember({call_text("f", "{}"): 0.6, "no": 0.4}))
    (completion,) = backend.ask([Call("Q", logprobs=True, options={"tools": TOOLS})], context)
    assert (completion.tool_calls[0].name, math.exp(sum(completion.logprobs))) == ("f", pytest.approx(0.6))


def test_only_the_samples_fail_where_there_is_no_temperature():
    for backend in (langchain.Asker(Text()), llama_index.Asker(MockLLM())):
        sampled, greedy = backend.ask([Call("Q", temperature=0.7), Call("Q")], None)
        assert (type(sampled), greedy.text) == (InvalidInputError, "Q")


async def test_a_text_model_gets_its_prompts_as_one_batch():
    backend, calls = langchain.Asker(Text()), [Call("A"), Call("B")]
    for results in (backend.ask(calls, None), await backend.aask(calls, None)):
        assert [one.text for one in results] == ["A", "B"]
    assert backend.model.batches == [2, 2]


def test_forcing_a_tool_that_is_not_there_is_refused():
    (result,) = langchain.Asker(Text()).ask([Call("Q", options={"tools": TOOLS, "tool_choice": "g"})], None)
    assert (type(result), "Unknown tool_choice 'g'" in str(result)) == (InvalidInputError, True)


@pytest.mark.parametrize(
    ("error", "is_overflow"),
    [
        (ValueError("Input is too long for requested model."), True),
        (error_of("ResponseError", "the input length exceeds the context length", status_code=500), True),
        (error_of("APIError", "Too many tokens this minute", status_code=429), False),
        (error_of("ThrottlingException", "Too many tokens"), False),
        (error_of("ReadTimeout", "The request took too long"), False),
        (ConnectionError("The request took too long"), False),
        (error_of("APIError", "The request took too long", status_code=500), False),
        (error_of("BadRequestError", "Invalid 'tools[0].name': string too long", status_code=400), False),
    ],
)
def test_only_a_prompt_that_does_not_fit_is_an_overflow(error, is_overflow):
    (result,) = failing(error).ask([Call("Q")], None)
    assert isinstance(result, ContextOverflowError) == is_overflow
    assert (result.__cause__ if is_overflow else result) is error


def limited(retry_after):
    return error_of("APIError", "", response=SimpleNamespace(status_code=429, headers={"retry-after": retry_after}))


def test_retry_after_is_seconds_a_date_or_in_the_body():
    in_an_hour = email.utils.formatdate(time.time() + 3600, usegmt=True)
    errors = [limited("2.5"), limited("soon"), limited("-1"), ValueError("{'retryDelay': '17s'}")]
    assert list(map(retries.retry_after, errors)) == [2.5, 0, 0, 17]
    assert retries.retry_after(limited(in_an_hour)) == pytest.approx(3600, abs=600)


def test_a_long_wait_is_left_to_the_caller():
    asked, error = [], limited("3600")

    def steps():
        return (yield [Call("Q")])

    assert retries.run(steps(), lambda calls: asked.append(calls) or [error], 3) == [error]
    assert len(asked) == 1


async def test_open_calls_are_bounded_across_a_batch():
    opened, is_full, released = [], asyncio.Event(), asyncio.Event()

    async def model(_):
        opened.append(released.is_set())
        if len(opened) == MAX_OPEN_CALLS:
            is_full.set()
        await released.wait()
        return "ok"

    backend, count = langchain.Asker(RunnableLambda(model)), 2 * MAX_OPEN_CALLS
    batch = asyncio.gather(*(backend.aask([Call("Q")], None) for _ in range(count)))
    await is_full.wait()
    await asyncio.sleep(0.05)
    released.set()
    assert [results[0].text for results in await batch] == ["ok"] * count
    assert opened.count(False) == MAX_OPEN_CALLS


async def test_a_backend_that_was_used_can_be_pickled():
    backend = langchain.Asker(Text())
    await backend.aask([Call("Q")], None)
    assert pickle.loads(pickle.dumps(backend)).ask([Call("R")], None)[0].text == "R"


def test_a_vote_within_a_vote_is_counted_once():
    inner = ChatPedal([ChatPToco([FakeMember("aa", name=name)]) for name in "xy"])
    for model in (inner, inner | (lambda message: message.text)):
        assert ChatPedal([model]).invoke("Q").response_metadata["pedal"]["usage"]["output_tokens"] == 4


def test_a_reply_that_no_model_wrote_reports_one_voters_call():
    voters = [ChatPToco([FakeMember(text, name=text)]) for text in ("a", "bbb")]
    with get_usage_metadata_callback() as counter:
        message = ChatPedal(voters, min_confidence=0.9, decline_with="No.").invoke("Q")
    counted = sum(usage["output_tokens"] for usage in counter.usage_metadata.values())
    assert (message.text, message.usage_metadata["output_tokens"], counted) == ("No.", 3, 4)


def hiding(inner):
    model = Text()
    model._inner = inner
    return model


@pytest.mark.parametrize(
    "make",
    [
        lambda name: Text(source=Path(name)),
        lambda name: Text(source={name}),
        lambda name: Text(source=functools.partial(print, name)),
        lambda name: Text(source=SimpleNamespace(model=SimpleNamespace(name_or_path=name))),
        lambda name: hiding(name),
        lambda name: hiding(Text(model_name=name)),
    ],
)
def test_models_that_differ_outside_their_plain_fields_have_different_identities(make):
    first, again, other = (langchain.Asker(make(name)).identity for name in "aab")
    assert first == again != other


def test_an_identity_is_what_old_journals_hold():
    described = ("Text", {"model_name": "'m'", "stop": ["'.'"]}, [])
    model = create_model("Text", model_name=(str, "m"), stop=(list, ["."]))()
    assert identity_of(model) == hashlib.sha256(repr(described).encode()).hexdigest()


def test_a_signature_is_found_through_wrappers_and_has_no_folder():
    model = Text(model_name="/home/a/small.gguf")
    wrapped = [model, model.bind(stop=["."]).with_retry(), model | str.strip, hiding(model)]
    signatures = [langchain.Asker(one).signature for one in wrapped]
    assert signatures == [*["Text small.gguf"] * 3, "Text text Text small.gguf"]
    assert langchain.Asker(FakeListChatModel(responses=["a"])).signature == "FakeListChatModel"
