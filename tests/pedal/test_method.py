from collections import Counter

import httpx
import pytest

from ensembles import ContextOverflowError, InvalidInputError, Pedal, Usage
from ensembles.backends.calls import Backend, Completion
from ensembles.deciding.combiners.judge import read_choice
from ensembles.deciding.examples import distinct_sets
from ensembles.deciding.voters.generate import votes_to_settle
from tests.support.fakes import EXAMPLES, names


class Scripted(Backend):
    name = "scripted"

    def __init__(self, candidates, judge, window):
        self.remaining, self.judge, self.batches, self._window = list(candidates), judge, [], window

    @property
    def window(self):
        return self._window

    def ask(self, calls, context):
        self.batches.append(calls)
        texts = [self.judge(call.prompt) if call.judge else self.remaining.pop(0) for call in calls]
        return [text if isinstance(text, Exception) else Completion(text, Usage(10, 1)) for text in texts]


def decide(candidates, judge=None, examples=EXAMPLES, variables=None, judge_window=None, **options):
    """The decision, and each batch of calls that led to it."""
    model = Scripted(candidates, judge, judge_window)
    pedal = Pedal(model, examples, layout="text", **options)
    return pedal.ask(**{"question": "Why?", **(variables or {})}), model.batches


def last_word(text):
    return text.split()[-1]


def test_sets_are_seeded_and_share_nothing_while_the_pool_lasts():
    sets = distinct_sets("abcdefghi", 3, 3, seed=0)
    assert sorted(exemplar for one_set in sets for exemplar in one_set) == list("abcdefghi")
    assert sets == distinct_sets("abcdefghi", 3, 3, seed=0) != distinct_sets("abcdefghi", 3, 3, seed=1)
    assert len({frozenset(one_set) for one_set in distinct_sets("abcd", 4, 3, seed=0)}) == 4


def test_the_judge_decides_whatever_the_shuffle():
    decisions = [decide("abc", names("b"), seed=seed) for seed in range(12)]
    assert {(d.text, d.selected, d.decided_by, d.usage) for d, _ in decisions} == {("b", 1, "judge", Usage(40, 4))}
    assert [len(batch) for batch in decisions[0][1]] == [3, 1]
    assert {decide("abc", lambda _: "3", seed=seed)[0].text for seed in range(12)} == set("abc")


def test_agreement_skips_the_judge():
    decision, batches = decide(["a  b", " a b\n", "a b\nQuestion: invented"])
    assert (decision.decided_by, decision.candidates[2], len(batches)) == ("agreement", "a b", 1)


@pytest.mark.parametrize("reply", ["Response X", "Response 4", "Response 1 or Response 2", "", RuntimeError("down")])
def test_an_unusable_judge_means_the_most_central_candidate(reply):
    decision, _ = decide(["red cat", "blue dog", "red dog"], lambda _: reply)
    assert (decision.text, decision.decided_by) == ("red dog", "centrality_fallback")


@pytest.mark.parametrize(
    ("reply", "position"),
    [
        ("2", 1),
        ("**Response 3**: 7 apples", 2),
        ("The best response is 1.", 0),
        ("Response 2\nResponse 1 is wrong", 1),
        ("<think>Response 1?</think>Response #2", 1),
        ("I pick:\n\nResponse 2", 1),
        ("The answer is 2", None),
        ("Response: 2", None),
        ("2.5", None),
        ("0", None),
    ],
)
def test_read_choice(reply, position):
    assert read_choice(reply, 3) == position


def test_rotation_cancels_a_judge_that_always_takes_the_last():
    decision, batches = decide(["red cat", "blue dog", "red dog"], lambda _: "3", rotate_judge=True)
    assert (decision.text, decision.decided_by, len(batches[1])) == ("red dog", "centrality_fallback", 3)
    assert decide("abc", names("a"), rotate_judge=True)[0].text == "a"


def test_a_majority_needs_no_judge_and_a_tie_does():
    decision, _ = decide(["so 1", "so 2", "thus 2"], extract_answer=last_word)
    assert (last_word(decision.text), decision.decided_by) == ("2", "majority")
    decision, batches = decide(["a 1", "b 1", "c 2", "d 2", "e 3"], names("d 2"), n_prompts=5, extract_answer=last_word)
    assert (decision.text, decision.decided_by) == ("d 2", "judge")
    assert ": e 3" not in batches[1][0].prompt


def test_zero_is_an_answer_and_a_failed_extraction_is_not():
    decision, _ = decide(["no idea", "0", "none"], extract_answer=int)
    assert (decision.text, decision.decided_by, len(decision.failures)) == ("0", "majority", 2)


@pytest.mark.parametrize(("candidates", "sizes"), [("aab", [2]), ("aba", [2, 1]), ("abaab", [3, 1])])
def test_early_stop_asks_only_while_the_vote_is_open(candidates, sizes):
    decision, batches = decide(candidates, extract_answer=str, early_stop=True, n_prompts=len(candidates))
    assert (decision.text, [len(batch) for batch in batches]) == ("a", sizes)
    assert votes_to_settle(Counter(a=2, b=1), 1) == 1


def test_only_transient_failures_are_retried():
    decision, batches = decide([httpx.ReadTimeout("slow"), ValueError("no"), "a", "a"])
    assert (decision.candidates, decision.failures) == (["a", "a"], ["ValueError: no"])
    assert [len(batch) for batch in batches] == [3, 1]
    with pytest.raises(ConnectionError):
        decide([ConnectionError()] * 6, max_attempts=2)


@pytest.mark.parametrize("judge_window", [None, 300])
def test_candidates_too_long_for_the_judge_are_shortened(judge_window):
    def judge(prompt):
        return ContextOverflowError("too much") if len(prompt) > 1000 else names("")(prompt.replace(" is B", ": "))

    candidates = [f"{'words ' * 400}it is {letter}" for letter in "ABC"]
    decision, _ = decide(candidates, judge, judge_window=judge_window)
    assert (decision.text, decision.decided_by) == (candidates[1], "judge")


def test_braces_stay_text_everywhere():
    examples = [{"question": f"{{question}} {n}", "answer": r"\boxed{x}"} for n in range(4)]
    _, batches = decide(["{a}", "{count}", "}"], lambda _: "1", examples, {"question": "{0}?", "context": "{examples}"})
    assert batches[0][0].prompt.endswith("\\boxed{x}\n\nContext:\n{examples}\n\nQuestion: {0}?\nAnswer:")
    assert "{count}" in batches[1][0].prompt


def test_both_prompts_can_be_replaced():
    own = {"prompt": "{examples}|{tone}|{question}", "example_prompt": "Q {question}", "n_shots": 1}
    _, batches = decide("abc", lambda _: "1", variables={"tone": "dry"}, selection_prompt="{tone} {candidates}", **own)
    assert batches[0][0].prompt.endswith("?|dry|Why?")
    assert batches[0][0].stop == ("\nQ",)
    assert batches[1][0].prompt.startswith("dry Response 1: ")


def test_the_baselines_rearrange_the_same_exemplars():
    def prompts(method):
        return decide("aaa", method=method)[1][0]

    pedal, (greedy,), (ude,), usc = map(prompts, ["pedal", "greedy", "ude", "usc"])
    assert greedy.prompt == pedal[0].prompt
    assert set(ude.prompt.split("\n\n")) == {part for call in pedal for part in call.prompt.split("\n\n")}
    assert [(call.prompt, call.temperature, call.seed) for call in usc] == [(greedy.prompt, 0.7, n) for n in range(3)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"examples": EXAMPLES[:3]}, "at least 4 different examples; got 3"),
        ({"examples": EXAMPLES[:1] * 9}, "got 1"),
        ({"examples": [*EXAMPLES[:5], {"question": "?"}]}, "Example 6 lacks the key 'answer'"),
        ({"variables": {"question": " "}}, "question is empty"),
        ({"examples": None}, "list of dicts"),
        ({"extract_answer": set}, "hashable"),
        ({"n_shot": 2}, "Did you mean 'n_shots'"),
        ({"n_prompts": 0}, "n_prompts"),
        ({"early_stop": True}, "needs extract_answer"),
        ({"temperature": 0.5}, "would ignore"),
        ({"prompt": "{question}"}, "must contain {examples}"),
        ({"prompt": "{examples}{question}{topic}"}, "topic"),
        ({"selection_prompt": "{candidates} {"}, "Double a literal brace"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(InvalidInputError, match=message):
        decide("aaa", **options)
