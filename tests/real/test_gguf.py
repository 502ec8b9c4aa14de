"""A real model in llama.cpp, beside one in transformers."""

import pytest

from ensembles import PToco
from ensembles.members import GGUFMember, HuggingFaceMember
from tests.support.gguf_files import NEEDS_BINDING, convert
from tests.support.models import GRANITE, SMALL

pytestmark = [pytest.mark.slow, *NEEDS_BINDING]


@pytest.fixture(scope="module")
def member(tmp_path_factory):
    path = tmp_path_factory.mktemp("gguf") / "small.gguf"
    yield GGUFMember(convert(SMALL, path, "Q8_0"))
    path.unlink()


def test_the_file_gives_the_prompt_that_the_checkpoint_does(member):
    prompt = "Is 12345 + 6 naïve?\n\n  東京 🦀 <|im_end|>"
    assert PToco([member]).tokenize(prompt) == PToco([SMALL]).tokenize(prompt)


def test_beside_a_transformers_member_it_writes_emoji_and_cjk_whole(member):
    line = "🦀 東京 🎉 안녕하세요 你好\n"
    with PToco([member, HuggingFaceMember(GRANITE)]) as ensemble:
        chunks = [chunk.text for chunk in ensemble.stream(line * 3, raw=True, max_tokens=32)]
    assert "".join(chunks).startswith(line)
