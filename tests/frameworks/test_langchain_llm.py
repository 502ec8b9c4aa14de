import pickle

import pytest
from langchain_core import exceptions
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseLLM
from langchain_core.prompts import ChatPromptTemplate

from ensembles import EnsembleError, InvalidInputError, PToco
from ensembles.members import FakeMember
from langchain_ensembles import ChatPToco, PTocoLLM
from tests.support.fakes import GatedMember, eventually

both = pytest.mark.parametrize("kind", [PTocoLLM, ChatPToco])


def text(output):
    return getattr(output, "content", output)


class Listener(BaseCallbackHandler):
    def __init__(self):
        self.tokens, self.results = [], []

    def on_llm_new_token(self, token, **_):
        self.tokens.append(token)

    def on_llm_end(self, response, **_):
        self.results.append(response)


@both
async def test_every_way_to_call_gives_the_same_text(kind):
    llm = kind(models=[FakeMember("one 🦀 two. three")], stop=".")
    outputs = [llm.invoke("Q"), await llm.ainvoke("Q"), *llm.batch(["Q", "R"]), *await llm.abatch(["Q"])]
    streams = ["".join(map(text, llm.stream("Q"))), "".join([text(chunk) async for chunk in llm.astream("Q")])]
    assert {*map(text, outputs), *streams} == {"one 🦀 two"}
    assert text(llm.bind(stop=["🦀"]).invoke("Q")) == "one "


@both
async def test_the_cache_key_covers_members_and_call_options(kind):
    cache, first = InMemoryCache(), FakeMember("abcdef")
    llm = kind(models=[first], cache=cache)
    assert [text(llm.invoke("Q", max_tokens=n)) for n in (1, 3, 1)] == ["a", "abc", "a"]
    assert text(await llm.ainvoke("Q", max_tokens=2)) == "ab"
    assert len(first.prompts) == 3
    assert text(kind(models=[FakeMember("uvwxyz")], cache=cache).invoke("Q", max_tokens=1)) == "u"


@both
async def test_one_bad_prompt_fails_alone(kind):
    llm, prompts = kind(models=[FakeMember("ok", window=40)]), ["a", "z" * 50, "b"]
    for good, bad, other in (
        llm.batch(prompts, return_exceptions=True),
        await llm.abatch(prompts, return_exceptions=True),
    ):
        assert text(good) == text(other) == "ok"
        assert isinstance(bad, exceptions.ContextOverflowError)
        assert isinstance(bad, EnsembleError)


@both
async def test_closing_a_stream_stops_the_work(kind):
    member = GatedMember("x" * 5000, free=10**6)
    llm = kind(models=[member], max_tokens=5000)
    stream = llm.stream("Q")
    next(stream)
    stream.close()
    eventually(lambda: member.released)
    assert len(member.passes) < 5000


@both
def test_constructor_arguments_are_checked(kind, tmp_path, folders):
    shared = PToco([FakeMember("a")])
    assert kind(ensemble=shared).ensemble is shared
    for options, message in [
        ({}, "exactly one of"),
        ({"models": []}, "at least one model"),
        ({"ensemble": shared, "max_new_tokens": 3}, "Did you mean 'max_tokens'"),
        ({"ensemble": shared, "top_k": 3}, "top_k cannot change"),
        ({"ensemble": shared, "temperature": -1}, "temperature"),
    ]:
        with pytest.raises(InvalidInputError, match=message):
            kind(**options)
    with pytest.raises(InvalidInputError, match="Unknown option 'top_a'"):
        kind(ensemble=shared).invoke("Q", top_a=0.5)
    with pytest.warns(UserWarning, match="api_key has no effect"):
        assert "secret" not in repr(kind(ensemble=shared, api_key="secret"))
    PToco(folders, weights=[1, 2]).save_config(tmp_path / "e.json")
    loaded = pickle.loads(pickle.dumps(kind(config_file=tmp_path / "e.json")))
    assert loaded.ensemble.vote_options["weights"] == [1, 2]


@pytest.mark.parametrize("streaming", [False, True])
def test_callbacks_usage_and_trace(streaming):
    llm, listener = PTocoLLM(models=[FakeMember("abc")], raw=True, trace=True, streaming=streaming), Listener()
    assert isinstance(llm, BaseLLM)
    llm.invoke("QQ", {"callbacks": [listener]}, max_tokens=2)
    (result,) = listener.results
    info = result.generations[0][0].generation_info
    assert result.llm_output["token_usage"] == {"prompt_tokens": 2, "completion_tokens": 2, "total_tokens": 4}
    assert (info["finish_reason"], [round["winner"] for round in info["trace"]]) == ("length", ["a", "b"])
    assert "".join(listener.tokens) == "ab" * streaming
    assert llm.get_num_tokens("four") == 4


def test_messages_reach_the_template_as_turns():
    member = FakeMember("ok")
    chain = ChatPromptTemplate([("system", "Be brief."), ("human", "{q}")]) | PTocoLLM(models=[member])
    assert chain.invoke({"q": "Why?"}) == "".join(chain.stream({"q": "Why?"})) == chain.batch([{"q": "Why?"}])[0]
    assert member.prompts == ["system:\nBe brief.\nuser:\nWhy?\nassistant:\n"] * 3


@both
async def test_a_batch_never_overflows_the_queue(kind):
    llm = kind(models=[FakeMember("x" * 50)], max_running=1, max_queue=2)
    for outputs in (
        llm.batch(["Q"] * 12, return_exceptions=True),
        await llm.abatch(["Q"] * 12, return_exceptions=True),
    ):
        assert list(map(text, outputs)) == ["x" * 50] * 12


def test_each_wrapper_refuses_what_only_the_other_can_do():
    with pytest.raises(InvalidInputError, match="use PTocoLLM"):
        ChatPToco(models=[FakeMember("a")], raw=True)
    with pytest.raises(InvalidInputError, match="Use ChatPToco"):
        list(PTocoLLM(models=[FakeMember("a")]).stream("Q", tools=[{"name": "f"}]))
