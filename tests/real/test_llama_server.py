"""One member on a real llama-server, and one in this process."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ensembles import ContextOverflowError, InvalidInputError, MemberError, PToco
from ensembles.members import LlamaCppMember
from ensembles.members.base import Query
from tests.support.llama_server import LlamaServer
from tests.support.models import GRANITE, SMALL

pytestmark = pytest.mark.slow


@pytest.fixture
def mixed(real_llama_server, pair):
    with PToco([LlamaCppMember(real_llama_server.url, tokenizer=SMALL), GRANITE]) as ensemble:
        yield ensemble


def test_emoji_and_cjk_equal_an_ensemble_in_one_process(mixed):
    prompt, call = "🦀 東京 안녕 🎉\n" * 3, {"raw": True, "max_tokens": 40}
    text = mixed.generate(prompt, **call).text
    assert "🦀 東京 안녕 🎉" in text
    with PToco([SMALL, GRANITE]) as local:
        assert text == local.generate(prompt, **call).text


def test_killing_and_restarting_the_server_leaves_the_text_unchanged(mixed, real_llama_server):
    prompt, texts = "Write a story about a fox.", []
    expected = mixed.generate(prompt, max_tokens=40).text
    restart = threading.Timer(1.0, real_llama_server.start)
    for chunk in mixed.stream(prompt, max_tokens=40):
        texts.append(chunk.text)
        if len(texts) == 5:
            real_llama_server.stop()
            restart.start()
    restart.join()
    assert "".join(texts) == expected


def test_the_window_and_the_tokenizer_are_the_servers(mixed, real_llama_server):
    assert mixed.window == real_llama_server.window
    with pytest.raises(ContextOverflowError, match="2000 tokens long"):
        mixed.members[0].predict([Query([100] * 2000, 5)])
    with pytest.raises(InvalidInputError, match="does not match"):
        PToco([LlamaCppMember(real_llama_server.url, tokenizer=GRANITE)]).generate("Q")


def favourite(member, text, sequence=0):
    query = Query(member.vocabulary.encode_prompt(text, add_start=True), 5, sequence=sequence, room=4)
    return member.vocabulary.piece(member.predict([query])[0].tops[0][0][0])


def test_default_slots_that_overfill_their_shared_cache(real_llama_server):
    """They collide only if each holds its slot for several steps."""
    prompts = [f"{n}. {'Rain fell. ' * 30}Count: {n}, {n + 1}, {n + 2}, " for n in range(4)]
    roomy = LlamaCppMember(real_llama_server.url, tokenizer=SMALL)
    alone = [favourite(roomy, prompt) for prompt in prompts]
    with LlamaServer(real_llama_server.path, window=256, slots=None) as server, ThreadPoolExecutor(4) as pool:
        member = LlamaCppMember(server.url, tokenizer=SMALL, retry_for=0)
        assert member.window == 256
        assert list(pool.map(favourite, [member] * 4, prompts, range(4))) == alone
        assert member._pool.budget == 256


def test_router_mode(real_llama_server):
    with LlamaServer(real_llama_server.path, window=256, router=True) as server:
        member = LlamaCppMember(server.url, tokenizer=SMALL, model=server.path.stem)
        assert (favourite(member, "The capital of France is"), member.window) == (b" Paris", 256)
        with pytest.raises(InvalidInputError, match="is a router"):
            favourite(LlamaCppMember(server.url, tokenizer=SMALL), "Q")


def test_a_restart_with_another_file_is_refused(real_llama_server, tmp_path):
    (other := tmp_path / "other.gguf").symlink_to(real_llama_server.path)
    with LlamaServer(real_llama_server.path) as server:
        member = LlamaCppMember(server.url, tokenizer=SMALL)
        favourite(member, "Q")
    with LlamaServer(other, port=server.port), pytest.raises(MemberError, match=r"other\.gguf in place of model\.gguf"):
        favourite(member, "Q")


def test_text_that_is_not_utf8_and_a_sampling_query(real_llama_server):
    member = LlamaCppMember(real_llama_server.url, tokenizer=SMALL, retry_for=0)
    crab = member.vocabulary.encode_literal("🦀")
    for length in range(len(crab)):
        query = Query(crab * 6 + crab[:length], member.vocabulary.size, wants_logits=True)
        top = member.predict([query])[0].tops[0]
        assert (top[0][0], len(top)) == (crab[length], 100)
