"""What reaches the caller: stop strings, whole characters, limits and reasoning."""

import pytest

from ensembles import PToco
from ensembles.members import FakeMember
from ensembles.ptoco.drafts import Drafter


def both(text, tokens=(), **options):
    """The reply, checked against its own stream."""
    ensemble = PToco([FakeMember(text), FakeMember(text, tokens=tokens)])
    chunks = list(ensemble.stream("Q", **options))
    reply = ensemble.generate("Q", **options)
    assert "".join(chunk.text for chunk in chunks) == reply.text == chunks[-1].reply.text
    assert "".join(chunk.reasoning for chunk in chunks) == reply.reasoning
    return reply


@pytest.mark.parametrize(
    "text", ["🦀 안녕하세요, 東京!", "def f():\n    if x:\n\t\treturn 1\n", " leading", "<thinking", ""]
)
def test_text_arrives_unchanged(text):
    reply = both(text, ["🦀", "안녕", "    "])
    assert (reply.text, reply.finish_reason) == (text, "stop")


@pytest.mark.parametrize(
    ("stop", "text", "spent"),
    [("two", "one ", 7), (["e t", "zzz"], "on", 5), (["three!", "wo"], "one t", 7), ("three!", "one two three", 13)],
)
def test_stop_strings_halt_and_never_leak(stop, text, spent):
    reply = both("one two three", ["one", " two"], stop=stop)
    assert (reply.text, reply.finish_reason, reply.usage.output_tokens) == (text, "stop", spent)


def test_max_tokens_never_splits_a_character():
    reply = both("a🦀🦀", max_tokens=7)
    assert (reply.text, reply.finish_reason) == ("a🦀", "length")


def test_a_long_token_of_another_member_is_cut_to_max_tokens():
    members = [FakeMember("x"), FakeMember("abcdefgh", tokens=["abcdefgh"])]
    reply = PToco(members, weights=[1, 2]).generate("Q", max_tokens=3)
    assert (reply.text, reply.finish_reason, reply.usage.output_tokens) == ("abc", "length", 3)


def test_usage_is_in_the_first_members_tokens():
    reply = PToco([FakeMember("hello", tokens=["hello"]), FakeMember("hello")]).generate("abc", raw=True)
    assert (reply.usage.input_tokens, reply.usage.output_tokens, reply.usage.total_tokens) == (3, 1, 4)
    assert [member.output_tokens for member in reply.members] == [1, 5]


def test_reaching_any_window_ends_with_length():
    reply = PToco([FakeMember("abcdefgh"), FakeMember("abcdefgh", window=5)]).generate("QQ", raw=True)
    assert (reply.text, reply.finish_reason) == ("abc", "length")


def test_reasoning_is_kept_apart_and_not_stopped():
    reply = both("<think>hm. so</think>\n\nYes. No", stop=".")
    assert (reply.reasoning, reply.text) == ("hm. so", "Yes")


def test_raw_text_is_not_parsed():
    assert both("<think>a</think>b", raw=True).text == "<think>a</think>b"


def test_sampling_repeats_under_a_seed():
    ensemble = PToco([FakeMember(dict.fromkeys("abcd", 0.25))])
    draws = [[ensemble.generate("Q", temperature=1, seed=seed).text for seed in range(12)] for _ in range(2)]
    assert draws[0] == draws[1]
    assert len(set(draws[0])) > 1


def test_the_stop_string_that_ends_first_counts_however_the_text_is_split():
    for tokens in ([], ["xabcd"]):
        assert PToco([FakeMember("xabcd", tokens=tokens)]).generate("Q", stop=["abcd", "bc"]).text == "xa"


def test_a_member_of_weight_zero_has_no_say():
    member = FakeMember({" the": 0.4, " a": 0.3, " an": 0.3}, tokens=[" the", " a", " an"])
    assert PToco([member, FakeMember("z", window=3)], weights=[1, 0]).generate("Q", raw=True).text == " the"


@pytest.mark.parametrize(("repeated", "tokens"), [(5, 0), (6, 1), (12, 2), (30, 3)])
def test_a_longer_match_earns_a_longer_draft(repeated, tokens):
    text = b"abcdefghijklmnopqrstuvwxyz0123456789"
    guess, length = Drafter(text + b" " + text[:repeated]).guess(7)
    assert (guess[:4], length) == (text[repeated:][:4] if tokens else b"", tokens)
