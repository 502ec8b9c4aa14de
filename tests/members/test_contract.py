"""What every kind of member must do.

To run it against a real vLLM, set ENSEMBLES_VLLM_URL, and ENSEMBLES_VLLM_TOKENIZER to the name of its model.
"""

import json
import os

import pytest

from ensembles import ContextOverflowError, PToco
from ensembles.members import FakeMember, GGUFMember, HuggingFaceMember, LlamaCppMember, VLLMMember
from ensembles.members.base import Query
from tests.support.gguf_files import NEEDS_BINDING, tiny_gguf
from tests.support.models import SMALL
from tests.support.stand_in import StandIn

REAL = ["huggingface", "llama-server", "vllm stand-in", "vllm"]
GGUF = {"gguf": ("llama", "byte_level"), "recurrent gguf": ("granitemoehybrid", "legacy_sentencepiece")}


@pytest.fixture(
    scope="module",
    params=[
        "fake",
        "tiny",
        "tiny llama.cpp",
        "tiny vllm",
        *(pytest.param(k, marks=pytest.mark.slow) for k in REAL),
        *(pytest.param(k, marks=NEEDS_BINDING) for k in GGUF),
    ],
)
def member(request, folders, tmp_path_factory):
    kind = request.param
    model = folders[0] if kind.startswith("tiny") else SMALL
    if kind == "fake":
        yield FakeMember("A reply that is long enough.")
    elif kind in ("tiny", "huggingface"):
        yield HuggingFaceMember(model)
    elif kind in GGUF:
        yield GGUFMember(tiny_gguf(tmp_path_factory.mktemp("gguf") / "tiny.gguf", *GGUF[kind])[0], threads=1)
    elif kind == "llama-server":
        yield LlamaCppMember(request.getfixturevalue("real_llama_server").url, tokenizer=model)
    elif kind == "vllm":
        if "ENSEMBLES_VLLM_URL" not in os.environ:
            pytest.skip("ENSEMBLES_VLLM_URL does not name a vLLM server")
        yield VLLMMember(os.environ["ENSEMBLES_VLLM_URL"], tokenizer=os.environ["ENSEMBLES_VLLM_TOKENIZER"])
    else:
        server = StandIn(model, window=512)
        yield (VLLMMember if "vllm" in kind else LlamaCppMember)(server.url, tokenizer=model)
        server.stop()


def predict(member, tokens, **options):
    member.load()
    return member.predict([Query(tokens, 5, sequence=-1, room=8, **options)])[0]


@pytest.mark.parametrize("text", ["The capital of France is", "🦀🦀🦀🦀🦀"])
def test_every_step_is_a_ranked_list_that_does_not_depend_on_how_it_was_reached(member, text):
    tokens = member.vocabulary.encode_prompt(text, add_start=True)
    prediction = predict(member, tokens, draft=tokens[:2])
    for step, top in enumerate(prediction.tops):
        probabilities = [p for _, p in top]
        assert probabilities == sorted(probabilities, reverse=True)
        assert 0 < sum(probabilities) <= 1.001
        afresh = predict(member, tokens + prediction.path[:step]).tops[0]
        assert probabilities == pytest.approx([p for _, p in afresh], abs=0.02)
    member.release(-1)


def test_stream_batch_and_single_agree(member):
    ensemble, prompts = PToco([member]), ["Name a river.", "Count to three."]
    single = [ensemble.generate(prompt, max_tokens=10).text for prompt in prompts]
    assert all(single)
    assert [reply.text for reply in ensemble.generate_many(prompts, max_tokens=10)] == single
    assert "".join(chunk.text for chunk in ensemble.stream(prompts[0], max_tokens=10)) == single[0]


def test_tools_and_schemas(member):
    ensemble = PToco([member, FakeMember("")])
    assert json.loads(ensemble.generate("Q", json_schema={"enum": ["猫", "🦀"]}).text) in ("猫", "🦀")
    assert ensemble.generate("Q", tools=[{"name": "f"}], tool_choice="f", max_tokens=70).tool_calls[0].name == "f"


def test_overflow_names_the_member_and_its_window(member):
    with pytest.raises(ContextOverflowError, match=f"holds {member.window}") as raised:
        PToco([member]).generate("7 x" * member.window)
    assert member.name in str(raised.value)


def test_it_works_again_after_close(member):
    with PToco([member]) as ensemble:
        before = ensemble.generate("Hello", max_tokens=4).text
    assert ensemble.generate("Hello", max_tokens=4).text == before
