"""A Pedal's reply, checked against its passages or its prompt."""

import numpy as np
import pytest

from ensembles import InvalidInputError, LowConfidenceError, Pedal
from ensembles.backends.entailment import Entailment
from ensembles.members import FakeMember
from tests.support.documents import SILENCE, Counted, careful, timetable, where

POLICY = [
    {"id": "refunds", "text": "Refunds are issued within 14 days of receiving the returned item."},
    {"id": "shipping", "text": "Return shipping is free for members of the Plus plan."},
    {"id": "exclusions", "text": "Opened software and gift cards cannot be returned."},
    {"id": "office", "text": "Our office is in Lyon."},
]
TRUE = """Here is how returns work:

- **Refunds** are issued within 14 days of receiving the returned item.
- **Return shipping** is free for members of the Plus plan.
- Opened software and gift cards cannot be returned."""
RIGHT, WRONG = "Refunds are issued within 14 days.", "Refunds are issued within 60 days."
HOW_SOON = "How soon are refunds issued?"
BRIDGE, WHO = "Mara Lindqvist designed the footbridge.", "Who designed the footbridge?"


def ask(replies, question=HOW_SOON, context=POLICY, **options):
    models = [lambda messages, reply=reply: reply for reply in ([replies] if isinstance(replies, str) else replies)]
    return Pedal(models, **options).ask(question, context=context)


def ids(decision):
    return [source.id for source in decision.sources]


def test_a_true_paragraph_passes_the_threshold_and_names_each_source():
    decision = ask(TRUE, "How do returns work?", min_confidence=0.5)
    assert ([claim.verdict for claim in decision.claims], decision.informed) == (["supported"] * 3, True)
    assert ids(decision) == ["refunds", "shipping", "exclusions"]


def test_one_invented_point_sinks_a_paragraph():
    decision = ask(TRUE + "\n- A restocking fee of 15% applies to electronics.", "How do returns work?")
    assert (decision.confidence < 0.5, decision.claims[-1].verdict) == (True, "unsupported")


@pytest.mark.parametrize("checker", [None, False])
@pytest.mark.parametrize("reply", [WRONG, "Return shipping is not free for members of the Plus plan."])
def test_a_contradicted_reply_is_doubted_and_cites_nothing(reply, checker):
    decision = ask(reply, checker=checker)
    assert (decision.claims[0].verdict, decision.confidence < 0.1, decision.sources) == ("contradicted", True, [])


def test_an_invented_reply_cites_nothing():
    assert ask("Use the `returns.prometheus` module to export each refund as a metric.").sources == []


@pytest.mark.parametrize("apology", ["", "I apologize. "])
def test_a_reply_that_gives_up_cites_nothing(apology):
    decision = ask(f"{apology}The documents do not say who runs the office, only that it is in Lyon.")
    assert (decision.confidence, decision.sources) == (0, [])


@pytest.mark.parametrize("reply", ["12,500", "12500", {"pallets": 12500}])
def test_a_number_is_found_however_it_is_written(reply):
    schema = {"type": "object"} if isinstance(reply, dict) else None
    decision = ask([reply], "How many pallets does it hold?", ["The depot holds 12,500 pallets."], json_schema=schema)
    assert (decision.confidence > 0.5, len(decision.sources)) == (True, 1)


def test_a_passage_that_comes_twice_is_one_source():
    bridge = {"id": "bridge", "text": BRIDGE}
    assert ids(ask("Mara Lindqvist", WHO, [bridge, POLICY[0], bridge])) == ["bridge"]


def test_numbers_in_metadata_stay_numbers():
    bridge = {"text": BRIDGE, "metadata": {"score": np.float32(0.5), "page": np.int64(3)}}
    assert ask("Mara Lindqvist", WHO, [bridge]).metadata()["sources"][0]["metadata"] == {"score": 0.5, "page": 3}


def test_a_quote_is_a_whole_sentence():
    sentence = "The footbridge in Fig. 3 was designed by Mara\nLindqvist and opened to walkers in the spring of\n1998."
    (source,) = ask("Mara Lindqvist", WHO, [f"{sentence} Nothing else is known."]).sources
    assert source.quote.split() == sentence.split()


def test_a_mark_that_points_to_another_passage_counts_against_its_sentence():
    right, wrong = (ask(f"Refunds are issued within 14 days [{number}].").confidence for number in (1, 4))
    assert wrong < 0.5 < right


@pytest.mark.parametrize("replies", [[WRONG, RIGHT], [RIGHT, WRONG], [WRONG, WRONG, RIGHT], [SILENCE, RIGHT]])
def test_the_better_supported_reply_wins(replies):
    decision = ask(replies)
    assert (decision.text, decision.confidence) == (RIGHT, ask(RIGHT).confidence)


def test_giving_up_beats_a_contradiction():
    assert ask([WRONG, SILENCE]).text == SILENCE


@pytest.mark.parametrize("options", [{}, {"method": "greedy"}])
@pytest.mark.parametrize("reply", [WRONG, SILENCE, "Mara Lind decides that."])
def test_no_agreement_passes_a_veto(reply, options):
    assert ask([RIGHT, RIGHT], min_confidence=1, **options).text == RIGHT
    with pytest.raises(LowConfidenceError):
        ask([reply, reply], min_confidence=1, **options)


def test_voters_that_agree_on_a_label_need_no_passage_to_state_it():
    schema = {"type": "string", "enum": ["strict", "lenient"]}
    assert ask(["lenient"] * 2, "How is the policy?", json_schema=schema, min_confidence=1).value == "lenient"


@pytest.mark.parametrize(("stronger", "text"), [(RIGHT, RIGHT), (WRONG, "No idea.")])
def test_a_stronger_models_reply_is_declined_too_if_it_is_not_supported(stronger, text):
    assert ask(WRONG, min_confidence=1, escalate_to=lambda messages: stronger, decline_with="No idea.").text == text


@pytest.mark.filterwarnings("ignore:The rows are only")
def test_a_fit_does_not_outweigh_a_veto():
    def model(messages):
        return "Ferry 777 leaves from pier 13." if "777" in messages[-1]["content"] else careful(messages)

    rows = [{"question": where(n), "context": timetable(n, n + 50), "answer": f"pier {n + 100}"} for n in range(30)]
    fitted = Pedal(model).fit(rows)
    right, wrong = (fitted.ask(where(n), context=timetable(n, 5)).confidence for n in (776, 777))
    assert wrong <= 0.05 < 0.8 < right


def test_replies_that_differ_in_a_number_never_back_each_other():
    fees = [f"The fee is {fee} euros a month.{more}" for fee, more in [(10, ""), (99, ""), (99, " See."), (99, " Ok.")]]
    pedal = Pedal(lambda messages: messages[-1]["content"].splitlines()[1][:27].strip(), passages="context")
    decision = pedal.ask("What is the fee?", context=fees)
    assert ("99" in decision.text, sorted(source.index for source in decision.sources)) == (True, [1, 2, 3])


@pytest.mark.parametrize("in_system", [False, True])
@pytest.mark.parametrize(("reply", "passes"), [(RIGHT, True), ("14 days", True), (WRONG, False), ("60 days", False)])
def test_a_prompt_that_holds_its_passages_is_the_evidence(reply, passes, in_system):
    text = "Answer from this text:\n\n" + "\n\n".join(passage["text"] for passage in POLICY)
    turns = [("system", text), ("user", HOW_SOON)] if in_system else [("user", f"{text}\n\nQuestion: {HOW_SOON}")]
    messages = [{"role": role, "content": content} for role, content in turns]
    decision = Pedal(lambda messages: reply, checker=True).ask(messages)
    assert (decision.confidence > 0.5, decision.informed) == (passes, True)
    assert [source.quote for source in decision.sources] == [POLICY[0]["text"]] * passes
    assert Pedal(lambda messages: reply).ask(messages).claims == []


@pytest.mark.parametrize("label", ["[{}]", "Source {}:"])
def test_a_mark_is_held_to_the_passage_that_the_prompt_numbers_so(label):
    listed = "\n".join(f"{label.format(number)} {one['text']}" for number, one in enumerate(POLICY, 1))
    prompt = f"Cite your sources.\n\nContext: {listed}\n\nQuestion: {HOW_SOON}"
    right, wrong = (Pedal(lambda _, n=n: f"{RIGHT[:-1]} [{n}].", checker=True).ask(prompt) for n in (1, 4))
    assert (wrong.confidence < 0.5 < right.confidence, right.sources[0].index) == (True, 0)


def test_an_object_that_comes_as_a_forced_call_is_checked():
    schema = {"type": "object", "properties": {"days": {"type": "integer"}}}
    tools = [{"type": "function", "function": {"name": "refund", "parameters": schema}}]
    pedal = Pedal(lambda messages, tools: {"name": "refund", "arguments": {"days": 14}}, tools=tools)
    decision = pedal.ask(HOW_SOON, tool_choice="refund", context=POLICY)
    assert ([claim.path for claim in decision.claims], ids(decision)) == (["days"], ["refunds"])


def test_neither_a_question_nor_the_models_own_words_are_evidence():
    said = "Zorvex is safe for small children."
    turns = [("user", "Is Zorvex safe for small children?"), ("assistant", said), ("user", "Is it really?")]
    messages = [{"role": role, "content": content} for role, content in turns]
    assert Pedal(lambda messages: said, checker=True).ask(messages).confidence < 0.5


def test_the_reply_that_a_prompt_supports_better_wins():
    pedal = Pedal([lambda messages: WRONG, lambda messages: RIGHT], checker=True)
    assert pedal.ask(f"{POLICY[0]['text']}\n\n{HOW_SOON}").text == RIGHT


def test_a_checker_of_your_own_decides_and_is_passed_again_to_a_file(tmp_path):
    def doubter(pairs):
        return [0.2] * len(pairs)

    pedal = Pedal(careful, checker=doubter)
    pedal.save_config(tmp_path / "own.json")
    with pytest.raises(InvalidInputError, match="Pass checker="):
        Pedal.from_config(tmp_path / "own.json", models=[careful])
    opened = Pedal.from_config(tmp_path / "own.json", models=[careful], checker=doubter)
    assert opened.ask(where(2), context=timetable(2)).confidence == pytest.approx(0.2)


@pytest.mark.parametrize("checker", [True, False])
def test_a_file_keeps_the_checker(checker, tmp_path):
    Pedal(careful, checker=checker).save_config(tmp_path / "pedal.json")
    assert Pedal.from_config(tmp_path / "pedal.json", models=[careful]).options.checker is checker


def test_a_language_model_that_checks_is_asked_once_and_its_tokens_count():
    judge = FakeMember("1: supported\n2: supported\n3: unsupported", window=4000)
    decision = ask(TRUE, "How do returns work?", checker=judge)
    assert ([claim.verdict for claim in decision.claims][1:], len(judge.prompts)) == (["supported", "unsupported"], 1)
    assert decision.usage.output_tokens > 0


def test_only_a_checker_that_was_never_named_may_be_missing(monkeypatch):
    def offline(*_):
        raise InvalidInputError("Cannot load it.")

    monkeypatch.setattr(Entailment, "_predict", offline)
    decision = ask(["14 days", "Within 14 days"])
    assert (decision.confidence > 0.5, decision.failures) == (True, ["InvalidInputError: Cannot load it."])
    with pytest.raises(InvalidInputError, match="Cannot load"):
        ask("14 days", checker=offline, min_confidence=0.5, decline_with="No idea.")


def test_a_call_beside_passages_is_not_informed_by_them():
    tool = {"type": "function", "function": {"name": "wipe", "parameters": {"type": "object", "properties": {}}}}
    pedal = Pedal(lambda messages, tools: {"name": "wipe", "arguments": {}}, tools=[tool])
    decision = pedal.ask("Wipe it.", context=POLICY)
    assert (decision.tool_calls[0].name, decision.informed, decision.confidence) == ("wipe", False, 0.5)


def test_a_huge_passage_is_refused_before_any_call():
    model = Counted(careful)
    with pytest.raises(InvalidInputError, match="the limit is 500,000"):
        Pedal(model).ask(where(2), context=["word " * 200_000])
    assert model.asked == []


def test_a_follow_up_is_searched_with_what_it_refers_to_and_a_new_subject_alone():
    def search(query):
        return timetable(2) if "ferry 2" in query else ["Dogs ride free."]

    model = Counted(lambda messages: "At dawn.")
    turns = [("user", where(2)), ("assistant", "pier 102"), ("user", "And what about its café?")]
    Pedal(model, retriever=search).ask([{"role": role, "content": content} for role, content in turns])
    assert model.asked == [f"Context:\n{timetable(2)[0]}\n\nDogs ride free.\n\nAnd what about its café?"]
