"""A hosted model by its name, or as a LangChain model, in a plain `Pedal`."""

import json
import pickle
import subprocess
import sys

import pytest
from langchain_core.language_models import FakeListChatModel
from llama_index.core.llms import ChatMessage
from llama_index.core.tools import FunctionTool

from ensembles import InvalidInputError, Pedal, PToco
from ensembles.backends.names import names_hosted
from llama_index.llms.ensembles import PedalLLM
from tests.support import providers
from tests.support.wrappers import weather

NAME, KEY = "openai:gpt-4o-mini", "sk-very-secret"
ROWS = [{"question": f"Ticket {number}", "answer": ("Oslo", "Bergen")[number % 2]} for number in range(40)]


@pytest.fixture
def provider(monkeypatch):
    with providers.Provider(providers.OpenAIChat()) as provider:
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        yield provider


@pytest.mark.parametrize("name", [NAME, "ollama:qwen3:8b", "google_genai:gemini-2.5-flash", "groq:meta-llama/x"])
def test_a_provider_and_a_model_name_a_hosted_one(name):
    assert names_hosted(name)


@pytest.mark.parametrize("name", ["owner/repo:Q8_0", "ollama://qwen3:8b", "c:/models/a.gguf", "app.py:ask", "gpt2"])
def test_other_names_keep_their_meanings(name):
    assert not names_hosted(name)


def test_a_plain_pedal_takes_a_langchain_model():
    assert Pedal(FakeListChatModel(responses=["Oslo"])).ask("Q").text == "Oslo"


def test_a_name_is_saved_and_pickled_without_the_key_or_the_address(provider, tmp_path):
    pedal = Pedal([NAME, "openai:gpt-4.1"], min_confidence=1, escalate_to="openai:gpt-5")
    pedal.save_config(path := tmp_path / "pedal.json")
    for saved in (path.read_bytes(), pickle.dumps(pedal)):
        assert KEY.encode() not in saved and provider.url.encode() not in saved
    for loaded in (Pedal.from_config(path), pickle.loads(pickle.dumps(pedal))):
        assert (loaded.ask("Q").text, loaded.escalate_to.name) == ("Oslo", "openai:gpt-5")


def test_a_name_needs_no_torch(provider):
    program = f"import sys, ensembles; print(ensembles.Pedal({NAME!r}).ask('Q').text, 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["Oslo", "False"]


@pytest.mark.parametrize(
    ("name", "missing", "message"),
    [
        ("cohere:command", "langchain_cohere", "pip install langchain-cohere"),
        (NAME, "langchain.chat_models", "pip install langchain"),
        ("opneai:gpt-4o", None, "Supported model providers.* openai"),
        ("openai:", None, "lacks a model"),
        (NAME, None, "OPENAI_API_KEY"),
    ],
)
def test_what_is_missing_is_named(name, missing, message, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setitem(sys.modules, missing or "nothing", None)
    with pytest.raises(InvalidInputError, match=message):
        Pedal(name)


@pytest.mark.parametrize("place", ["models", "judge", "escalate_to"])
def test_a_file_chooses_neither_the_code_nor_where_the_key_goes(provider, tmp_path, place):
    server = {"kind": "vllm", "url": provider.url, "tokenizer": "t", "api_key_env": "OPENAI_API_KEY"}
    for entry in (
        {"kind": "hosted", "name": NAME, "base_url": provider.url},
        {"kind": "hosted", "name": "huggingface:owner/model"},
        f"litellm:huggingface/{provider.url}",
        f"openai:{provider.url}",
        {"kind": "local", "members": [server], "vote": {}, "call": {}},
    ):
        content = {"version": 2, "kind": "pedal", "models": [NAME], "min_confidence": 1, place: entry}
        (path := tmp_path / "pedal.json").write_text(json.dumps(content))
        with pytest.raises(InvalidInputError, match=r"only its name|trust_remote_code=True"):
            Pedal.from_config(path)
    path.write_text(json.dumps({"version": 1, "members": [server]}))
    with pytest.raises(InvalidInputError, match="OPENAI_API_KEY"):
        PToco.from_config(path)
    assert PToco.from_config(path, trust_remote_code=True).members[0].url == provider.url
    assert not provider.requests


def test_a_fitted_file_tells_one_owners_model_from_anothers(provider, tmp_path):
    Pedal("openai:owner-a/model").fit(ROWS, embedder=None).save_config(path := tmp_path / "pedal.json")
    assert Pedal.from_config(path).ask("Ticket 2").calibrated
    for other in ("openai:owner-b/model", "owner-b/model"):
        with pytest.raises(InvalidInputError, match="The fit was made with"):
            Pedal.from_config(path, models=other)


def test_a_name_in_llama_index_takes_its_tools_and_their_results(provider):
    provider.says(providers.Said(call=("weather", {"city": "Oslo"})), providers.Said("Rain."))
    llm, tools = PedalLLM(NAME), [FunctionTool.from_defaults(weather)]
    called = llm.chat_with_tools(tools, "Q").message
    result = ChatMessage("rain", role="tool", additional_kwargs={"tool_call_id": "call_1"})
    *_, last = llm.stream_chat_with_tools(tools, chat_history=[ChatMessage("Q"), called, result])
    assert (last.message.content, list(provider.requests[0].tools["weather"]["properties"])) == ("Rain.", ["city"])
    assert [turn["role"] for turn in provider.bodies[1]["messages"]] == ["user", "assistant", "tool"]


def test_a_file_sends_a_model_servers_key_to_no_other_machine_unasked(tmp_path, monkeypatch):
    def load(url, **trust):
        """Reading the file makes no request."""
        content = {"version": 1, "members": [{"kind": "vllm", "url": url, "tokenizer": "t"}]}
        (tmp_path / "e.json").write_text(json.dumps(content))
        return PToco.from_config(tmp_path / "e.json", **trust).members[0].url

    near, far = "http://127.0.0.1:1", "http://elsewhere.invalid"
    assert load(far) == far
    monkeypatch.setenv("VLLM_API_KEY", "secret")
    assert (load(near), load(far, trust_remote_code=True)) == (near, far)
    with pytest.raises(InvalidInputError, match=f"VLLM_API_KEY to {far}"):
        load(far)
