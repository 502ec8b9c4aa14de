import math

import pytest

from ensembles import ContextOverflowError, InvalidInputError, PToco
from ensembles.members import FakeMember, HuggingFaceMember, VLLMMember
from tests.support.oracle import naive_score
from tests.support.tiny import FAMILIES, TOKENIZERS, count_tokens, tiny_member, tiny_model, tiny_tokenizer

TEXTS = ["wn fox", "wn dog", "wn", " 東京 🦀", "", "1889 <|en"]


@pytest.mark.parametrize(
    ("family", "kind"), [*((family, TOKENIZERS[0]) for family in FAMILIES), *(("llama", k) for k in TOKENIZERS[1:])]
)
def test_scores_equal_those_of_one_stock_pass_over_the_whole_text(family, kind):
    tokenizer, prompt = tiny_tokenizer(kind), "The lazy dog jumps over the quick bro"
    model = tiny_model(tokenizer, family, initializer_range=0.2)
    ensemble = PToco([HuggingFaceMember(model, tokenizer)])
    for end in (False, True):
        (scores,) = ensemble.score(prompt, TEXTS, raw=True, end=end)
        for text, score in zip(TEXTS, scores, strict=True):
            assert (score.logprob, score.tokens) == pytest.approx(
                naive_score(model, tokenizer, prompt, text, end), 1e-4
            )


async def test_the_prompt_is_read_once_for_any_number_and_length_of_continuations():
    member, prompt = tiny_member(), "z" * 200
    texts = [f" {n}" for n in range(150)] + [" q" * 110]
    passes = count_tokens(member)
    (scores,) = await PToco([member]).ascore(prompt, texts, raw=True)
    assert sum(passes) < 200 + sum(score.tokens for score in scores)
    for index in (0, 99, 149, 150):
        expected = naive_score(member._model, member._tokenizer, prompt, texts[index], False)[0]
        assert scores[index].logprob == pytest.approx(expected, 1e-4)


def test_each_member_scores_the_reply_to_its_own_template():
    members = [FakeMember({"yes": 0.6, "yes!": 0.15, "no": 0.25}), FakeMember("no", tokens=["no"]), FakeMember("")]
    ensemble = PToco(members, weights=[1, 1, 0])
    first, second, third = ensemble.score([{"role": "user", "content": "Q"}], ["yes", "no"], end=True)
    assert [math.exp(score.logprob) for score in first] == pytest.approx([0.6, 0.25])
    assert (second[1].logprob, second[1].tokens, third) == (0, 2, [])
    assert math.exp(ensemble.score("Q", ["yes"])[0][0].logprob) == pytest.approx(0.75)


@pytest.mark.parametrize(
    ("member", "arguments", "error", "message"),
    [
        (VLLMMember("http://127.0.0.1:1", "t"), {}, InvalidInputError, r"127\.0\.0\.1:1 cannot score"),
        (FakeMember("a"), {"continuations": "abc"}, InvalidInputError, "list of strings"),
        (FakeMember("a"), {"continuations": [1]}, InvalidInputError, "list of strings"),
        (FakeMember("a"), {"continuations": ["\ud800"]}, InvalidInputError, "valid Unicode"),
        (FakeMember("a"), {"temperature": 1}, InvalidInputError, "would ignore temperature"),
        (FakeMember("a", window=30), {"continuations": ["a" * 20]}, ContextOverflowError, "holds 30"),
    ],
)
def test_what_cannot_be_scored(member, arguments, error, message):
    with pytest.raises(error, match=message):
        PToco([member]).score("Q", **{"continuations": ["a"], **arguments})
