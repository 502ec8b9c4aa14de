import json
import logging
import subprocess
import sys

import numpy as np
import pytest
from langchain_core.documents import Document
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage

from ensembles import InvalidInputError, InvalidOutputError, check
from ensembles.backends import entailment
from ensembles.backends.entailment import Entailment

POLICY = [
    "Refunds are issued within 14 days of receiving the returned item.",
    "Return shipping is free for members of the Plus plan.",
    "Opened software and gift cards cannot be returned.",
    "Our office is in Lyon.",
]
TRUE = "Here is how returns work:\n\n" + "\n".join(f"- {sentence}" for sentence in POLICY[:3])
BRIDGE = "Mara Lindqvist designed the footbridge. It opened in 1998."
REAL_PREDICT = Entailment._predict
with_and_without_a_model = pytest.mark.parametrize("checker", [None, False])


def verdicts(checked):
    return [claim.verdict for claim in checked.claims]


def places(checked):
    return [source.index for source in checked.sources]


@with_and_without_a_model
def test_a_true_paragraph_passes_and_one_invented_point_fails_it(checker):
    true = check(TRUE, context=POLICY, checker=checker)
    invented = check(f"{TRUE}\n- A restocking fee applies to electronics.", context=POLICY, checker=checker)
    assert true.confidence > 0.75 and invented.confidence < 0.5
    assert verdicts(invented) == ["supported"] * 3 + ["unsupported"]
    assert places(true) == places(invented) == [0, 1, 2]


@with_and_without_a_model
@pytest.mark.parametrize(
    ("question", "passage", "reply", "instead"),
    [
        ("Who may take Zorvex?", "Children must not take Zorvex.", "Children must take Zorvex.", None),
        ("Who may take Zorvex?", "Adults may take Zorvex.", "Adults may not take Zorvex.", None),
        ("Which drug is safe for children?", "Zorvex is not safe for children.", "Zorvex", None),
        ("Wer darf Zorvex nehmen?", "Kinder dürfen Zorvex nicht nehmen.", "Kinder dürfen Zorvex nehmen.", None),
        ("How soon are refunds issued?", POLICY[0], "Refunds are issued within 60 days.", "14 days"),
        ("Are refunds issued in 60 days?", POLICY[0], "Refunds are issued within 60 days.", "14 days"),
        ("What is the storage temperature?", "The storage temperature is -20 degrees.", "20 degrees", "-20"),
        ("When did it open?", BRIDGE, "It opened in 1875.", "1998"),
        ("儿童的剂量是多少", "儿童的剂量是十五毫克。", "五十毫克", "15"),
    ],
)
def test_a_contradiction_is_a_veto_and_has_no_source(question, passage, reply, instead, checker):
    checked = check(reply, context=[passage, "The ferry leaves at noon."], question=question, checker=checker)
    assert checked.contradicted and checked.confidence <= 0.05 and not checked.sources
    assert checked.claims[0].instead == instead


@pytest.mark.parametrize(
    ("reply", "score"),
    [
        ("The summit is held in San Francisco by Okafor.", 0.99),
        ("The summit is held in San Shanghai.", 0.99),
        ("The summit is held in a tent.", 0.01),
    ],
)
def test_words_and_the_model_each_find_what_the_other_overlooks(reply, score, monkeypatch):
    monkeypatch.setattr(Entailment, "_predict", lambda self, pairs: [{"entailment": score}])
    context = ["The summit is held in San Francisco.", "He then flies to Shanghai."]
    assert verdicts(check(reply, context=context)) == ["unsupported"]


@pytest.mark.parametrize("opening", ["# Refunds take 90 days\n", "Refunds take 90 days for these items:\n- "])
def test_an_amount_in_a_heading_is_checked(opening):
    assert check(opening + POLICY[3], context=POLICY, checker=False).confidence < 0.5


def test_a_denial_in_another_clause_contradicts_nothing():
    context = ["Pets are not allowed in rooms, but pets are allowed in the garden."]
    found = [check(f"Pets are allowed in {at}.", context=context, checker=False) for at in ("the garden", "rooms")]
    assert list(map(verdicts, found)) == [["supported"], ["contradicted"]]


def test_correcting_a_question_is_no_contradiction():
    reply, question = "No, refunds take 14 days, not 60.", "Do refunds take 60 days?"
    assert verdicts(check(reply, context=["Refunds take 14 days."], question=question)) == ["supported"]


def test_a_value_that_belongs_to_something_else_is_contradicted():
    passage = "The dose for children is 50 mg. The dose for adults is 900 mg."
    found = {
        reply: check(reply, context=[passage], question="What is the dose for children?", checker=False)
        for reply in ("50 mg", "900 mg")
    }
    assert verdicts(found["50 mg"]) == ["supported"] and found["900 mg"].claims[0].instead == "50 mg"


@with_and_without_a_model
@pytest.mark.parametrize("reply", ["12,500", "12500", {"pallets": 12500}, '{"pallets": 12500}', "12.5 thousand"])
def test_a_number_may_be_written_in_any_way(reply, checker):
    context = ["The depot holds 12,500 pallets.", "The depot opened in 2004."]
    checked = check(reply, context=context, question="How many pallets does the depot hold?", checker=checker)
    assert checked.confidence > 0.6 and places(checked) == [0]


@with_and_without_a_model
@pytest.mark.parametrize(("reply", "passes"), [("No.", True), ("Yes", False)])
def test_a_yes_or_a_no_is_read_with_its_question(reply, passes, checker):
    question = "Is Zorvex safe for children?"
    checked = check(reply, context=["Zorvex is not safe for children."], question=question, checker=checker)
    assert (checked.confidence > 0.5) == bool(checked.sources) == passes


def test_each_field_is_a_claim():
    reply = {"footbridges": [{"designer": "Mara Lindqvist", "opened": 1875, "length": None}]}
    found = [(one.path, one.span, one.verdict) for one in check(reply, context=[BRIDGE], checker=False).claims]
    assert found == [("footbridges[0].designer", None, "supported"), ("footbridges[0].opened", None, "unsupported")]


@pytest.mark.parametrize(
    ("reply", "passes"),
    [
        ("Order A-1234 has shipped with DHL.", True),
        ("Order A-1243 has shipped with DHL.", False),
        ("The order has gift wrapping.", False),
        ("The order has no gift wrapping.", True),
        ("The order has insurance cover.", False),
    ],
)
def test_json_is_read_as_facts(reply, passes):
    order = {"id": "A-1234", "status": "shipped", "carrier": "DHL", "giftWrapping": False, "insuranceCover": None}
    assert (check(reply, context={"order": order}).confidence > 0.5) == passes


@pytest.mark.parametrize(("marks", "sources"), [("[1]", [0]), ("[2]", []), ("[9]", [])])
def test_a_cited_passage_must_support_its_sentence(marks, sources):
    checked = check(f"Refunds are issued within 14 days {marks}.", context=POLICY)
    assert places(checked) == sources and (checked.confidence > 0.5) == bool(sources)


def test_a_needless_citation_costs_something():
    one, two = (check(f"Refunds are issued within 14 days {marks}.", context=POLICY) for marks in ("[1]", "[1][4]"))
    assert two.confidence < one.confidence and places(two) == [0]


def test_a_passage_that_disputes_a_claim_is_no_source_and_lowers_its_support():
    fee = "The fee is {} euros a month for every account."
    alone = check(fee.format(10), context=[fee.format(10), f"See terms. {fee.format(10)}"])
    opposed = check(fee.format(10), context=[fee.format(10), fee.format(99)])
    assert sorted(places(alone)) == [0, 1] and places(opposed) == [0] and opposed.confidence < alone.confidence


def test_a_source_comes_once_with_its_quote_and_its_numbers():
    document = Document(BRIDGE, id="bridge", metadata={"score": np.float32(0.5), "page": np.int64(3)})
    checked = check(AIMessage("Mara Lindqvist"), context=[document, POLICY[3], document], question="Who designed it?")
    quote = "Mara Lindqvist designed the footbridge."
    expected = [{"index": 0, "id": "bridge", "metadata": {"score": 0.5, "page": 3}, "quote": quote}]
    assert json.loads(json.dumps(checked.metadata()))["sources"] == expected


def test_giving_up_has_no_confidence_and_no_sources():
    checked = check("I apologize. The documents do not say who runs the office in Lyon.", context=POLICY)
    assert (checked.confidence, checked.claims, checked.sources) == (0, [], [])


def test_nothing_is_supported_without_passages():
    assert verdicts(check("Our office is in Lyon.", context=[])) == ["unsupported"]


def test_a_function_is_asked_once_and_has_the_last_word_on_wording():
    asked = []

    async def checker(pairs):
        asked.append(pairs)
        return np.array([0.1, 0.9])

    checked = check("Our office is in Lyon. Members send things back at no cost.", context=POLICY, checker=checker)
    assert [claim.support for claim in checked.claims] == [0.1, 0.9] and checked.confidence == 0.1
    assert len(asked) == 1 and asked[0][0] == ("Our office is in Lyon.", "Our office is in Lyon.")


@pytest.mark.parametrize("result", [[], [1.5], ["yes"], None, [float("nan")]])
def test_a_function_must_give_probabilities(result):
    with pytest.raises(InvalidInputError, match="probability from 0 to 1"):
        check("Our office is in Lyon.", context=POLICY, checker=lambda pairs: result)


def test_a_language_model_is_asked_once_for_all_claims():
    model = FakeListChatModel(responses=["1: supported\n2. **Unsupported**\n3 - contradicted", "1: supported", ""])
    assert verdicts(check(TRUE, context=POLICY, checker=model)) == ["supported", "unsupported", "contradicted"]
    with pytest.raises(InvalidOutputError, match="did not judge every claim"):
        check(TRUE, context=POLICY, checker=model)


def test_the_default_model_suits_the_language(monkeypatch):
    used = []
    monkeypatch.setattr(Entailment, "_predict", lambda self, pairs: used.append(self.name) or [0.9])
    check("The office is in the town of Lyon.", context=POLICY)
    check("Das Büro ist in Lyon.", context=["Unser Büro liegt in der Stadt Lyon."])
    check(POLICY[0], context=POLICY)  # copied, so no model is needed
    assert used == [entailment.ENGLISH, entailment.MULTILINGUAL]


def test_without_the_default_model_the_other_checks_go_on_and_a_named_one_raises(monkeypatch, caplog, tmp_path):
    tried = []

    def offline(name):
        tried.append(name)
        raise InvalidInputError("The hub cannot be reached.")

    monkeypatch.setattr(Entailment, "_predict", REAL_PREDICT)
    monkeypatch.setattr(entailment, "_load", offline)
    monkeypatch.setattr(entailment, "_failures", {})
    with caplog.at_level(logging.WARNING, "ensembles"):
        found = [check("Our office is not in Lyon.", context=POLICY) for _ in range(2)]
    assert all(one.contradicted and "cannot be reached" in one.failures[0] for one in found)
    assert len(caplog.records) == len(tried) == 1
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(InvalidInputError, match="cannot be reached"):
        check(TRUE, context=POLICY, checker=str(tmp_path))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"reply": None, "context": POLICY}, "reply must be"),
        ({"reply": "Yes"}, "context"),
        ({"reply": "Yes", "context": [3]}, "must hold passages"),
        ({"reply": "Yes", "context": POLICY, "checker": 3}, "checker is"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(InvalidInputError, match=message):
        check(**arguments)


def test_words_alone_need_no_torch():
    code = "import sys, ensembles; ensembles.check('A b.', context=['A b.'], checker=False)\n"
    code += "sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
