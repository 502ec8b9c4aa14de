"""One member on a real llama-server, and one in this process."""

import threading

import pytest

from ensembles import ContextOverflowError, InvalidInputError, PToco
from ensembles.members import LlamaCppMember
from ensembles.members.base import Query
from tests.support.models import GRANITE, SMALL

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("pair")]


@pytest.fixture
def mixed(real_llama_server):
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
