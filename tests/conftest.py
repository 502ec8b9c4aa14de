from functools import cache

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from ensembles import PToco
from ensembles.backends.entailment import Entailment
from ensembles.backends.reranker import Reranker
from ensembles.members import HuggingFaceMember
from ensembles.members.remembering import RememberingMember
from tests.support import llama_server
from tests.support.documents import by_shared_words
from tests.support.entailment import by_words
from tests.support.gguf_files import convert
from tests.support.models import GRANITE, SMALL, SMOL
from tests.support.stand_in import StandIn
from tests.support.tiny import save_tiny


@pytest.fixture(autouse=True)
def stand_in_reranker(request, monkeypatch):
    """Only the tests of real models may download the cross-encoder."""
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr(Reranker, "_predict", staticmethod(by_shared_words))


@pytest.fixture(autouse=True)
def stand_in_entailment(request, monkeypatch):
    """Only the tests of real models may download the entailment model."""
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr(Entailment, "_predict", staticmethod(by_words))


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    """Two tiny models on disk, with different kinds of tokenizer."""
    kinds = ["byte_level", "sentencepiece"]
    return [save_tiny(tmp_path_factory.mktemp(kind), kind, seed) for seed, kind in enumerate(kinds)]


@pytest.fixture
def server(folders):
    stand_in = StandIn(folders[0])
    yield stand_in
    stand_in.stop()


@pytest.fixture(scope="session")
def pair():
    """While this is open, every other ensemble of the same models shares its weights."""
    with PToco([HuggingFaceMember(SMOL), HuggingFaceMember(GRANITE)]) as ensemble:
        for member in ensemble.members:
            member.load()
        yield ensemble


@pytest.fixture(scope="session")
def remembering_pair(pair):
    """For LangChain's standard suites, which ask the same few questions in every way. Each token is computed once."""
    return pair.with_members([RememberingMember(member) for member in pair.members], weights=[1, 2])


@pytest.fixture(scope="session")
def stock():
    """Loads a model, once, as transformers runs it in float32, with its tokenizer."""

    @cache
    def load(name):
        return AutoModelForCausalLM.from_pretrained(name, dtype="float32"), AutoTokenizer.from_pretrained(name)

    return load


@pytest.fixture(scope="session")
def real_llama_server(tmp_path_factory):
    if not llama_server.BINARY:
        pytest.skip("llama-server is not on PATH, and LLAMA_SERVER does not name it")
    path = tmp_path_factory.mktemp("gguf") / "model.gguf"
    convert(SMALL, path)  # in float32, so that the server's probabilities can be compared with transformers'
    server = llama_server.LlamaServer(path)
    yield server
    server.stop()
    path.unlink()
