import random

import pytest

from ensembles.ptoco.context import Context
from tests.support.tiny import CORPUS, TOKENIZERS, tiny_member, tiny_tokenizer

TEXT = " ".join(CORPUS) + " " * 40 + "1234567" * 9 + "\n\n\n<|x|> 𝄞"


@pytest.mark.parametrize("kind", TOKENIZERS)
def test_tokens_spell_their_text_at_any_cut(kind):
    vocabulary = tiny_member(kind=kind).vocabulary
    data = (CORPUS[2] + "<|end|>").encode()
    for cut in range(len(data) + 1):
        assert vocabulary.spell(vocabulary.encode_text(data[:cut])) == data[:cut]
    assert vocabulary.piece(1) is vocabulary.piece(10**6) is None


@pytest.mark.parametrize("kind", TOKENIZERS)
@pytest.mark.parametrize("seed", range(3))
def test_growing_a_text_equals_tokenizing_it_whole(kind, seed):
    tokenizer, vocabulary, rng = tiny_tokenizer(kind), tiny_member(kind=kind).vocabulary, random.Random(seed)
    context, data, end = Context(vocabulary, tokenizer.encode("Th")), TEXT.encode(), 2
    while end < len(data):
        start, end = end, end + rng.randint(1, 5)
        context.extend(data[start:end])
        if (text := data[:end].decode(errors="ignore")).encode() == data[:end]:
            assert context.tokens == tokenizer.encode(text)
