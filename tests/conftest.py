import pytest

from ensembles import PToco
from ensembles.members import HuggingFaceMember
from tests.support import llama_server
from tests.support.gguf_files import convert
from tests.support.models import GRANITE, SMALL, SMOL
from tests.support.stand_in import StandIn
from tests.support.tiny import save_tiny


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
def real_llama_server(tmp_path_factory):
    if not llama_server.BINARY:
        pytest.skip("llama-server is not on PATH, and LLAMA_SERVER does not name it")
    path = tmp_path_factory.mktemp("gguf") / "model.gguf"
    convert(SMALL, path)  # in float32, so that the server's probabilities can be compared with transformers'
    server = llama_server.LlamaServer(path)
    yield server
    server.stop()
    path.unlink()
