"""Fitting a cascade."""

import json
import pickle
import runpy
import time
from collections import Counter

import pytest

from ensembles import InvalidInputError, Pedal
from ensembles.evaluation.report import render_fit
from tests.cascades.models import down, named, rows, saying, tripling
from tests.support.pages import ROOT

PRICES = {name: {"input": price, "output": price} for name, price in {"a": 1, "b": 2, "c": 3, "dear": 100}.items()}
ROWS, FRESH = rows(range(100, 400)), rows(range(500, 700))


def cascade(*wrong, asked=None, prices=PRICES, **options):
    models = [tripling(name, share, asked) for name, share in zip("abc", wrong, strict=False)]
    return Pedal(models, escalate_to=tripling("dear", 0, asked), prices=prices, **options)


def stages(pedal):
    return [("".join(stage["models"]), stage["needed"]) for stage in pedal.report["stages"]]


def answers(pedal, some=FRESH):
    return pedal.ask_many([row["question"] for row in some])


@pytest.mark.parametrize(
    ("wrong", "max_loss", "chosen"),
    [
        ((0.1, 0.1), 0.01, [("ab", 2)]),
        ((0.1, 0.1, 0.1), 0.01, [("ab", 2), ("abc", 2)]),
        ((0.1, 0), 0.01, [("b", 1)]),
        ((0.1, 0.1), 0.2, [("a", 1)]),
        ((1, 1), 0.01, []),
    ],
)
def test_the_cheapest_stages_within_the_loss_are_chosen_and_hold_on_fresh_rows(wrong, max_loss, chosen):
    fitted = cascade(*wrong).fit(ROWS, max_loss=max_loss)
    assert stages(fitted) == chosen
    right = [f"is {row['answer']}." in decision.text for row, decision in zip(FRESH, answers(fitted), strict=True)]
    assert sum(right) / len(right) >= 1 - max_loss


def test_the_report_is_what_asking_gives():
    fitted = cascade(0.2, 0.2, 0.2).fit(ROWS, max_loss=0.01)
    report, decisions = fitted.report, answers(fitted, ROWS)
    bill, dear = sum(decision.cost for decision in decisions), report["models"][-1]
    assert report["fitted"]["cost"] == pytest.approx(bill / len(ROWS))
    assert report["saving"] == pytest.approx(1 - bill / len(ROWS) / dear["cost"]) and report["saving"] > 0.7
    assert report["escalated"] == pytest.approx(sum(d.decided_by == "escalation" for d in decisions) / len(ROWS))
    assert report["loss"]["low"] < report["loss"]["value"] < report["loss"]["high"]
    assert "no guarantee" in report["notes"][-1] and (report["unit"], dear["score"]) == ("dollars", 1)


def test_the_loss_is_of_rows_that_had_no_say():
    flawed = named("a", lambda messages: "0" if "What is 5" in messages[-1]["content"] else tripling("a", 0)(messages))
    fitted = Pedal(flawed, escalate_to=tripling("dear", 0), prices=PRICES).fit(ROWS, max_loss=0.01, holdout=FRESH)
    assert (stages(fitted), fitted.report["loss"]["value"]) == ([("a", 1)], 0.5)


def test_each_model_is_asked_once_for_a_row_after_the_cost_is_said_and_never_again(tmp_path, caplog):
    asked = []

    def progress(*_):
        assert "will cost about $" in caplog.text

    pedal = cascade(0.1, 0.1, asked=asked)
    for max_loss in (0.01, 0.2):
        pedal.fit(ROWS, max_loss=max_loss, journal=tmp_path / "journal.jsonl", progress=progress)
        assert set(Counter(asked).values()) == {1} and len(asked) == 3 * len(ROWS)


def test_without_answers_or_with_logs_it_measures_agreement():
    questions = [row["question"] for row in ROWS]
    logs = [{"messages": [{"role": "user", "content": q}, {"role": "assistant", "content": "Hm."}]} for q in questions]
    for given in (questions, logs, [{"question": question, "answer": "unreadable"} for question in questions]):
        fitted = cascade(0.1, 0.1).fit(given, max_loss=0.01)
        assert (stages(fitted), fitted.report["measure"]) == ([("ab", 2)], "agreement")
        assert "understates accuracy" in " ".join(fitted.report["notes"])


def test_without_prices_it_weighs_seconds():
    def dear(messages):
        time.sleep(0.2)
        return tripling("dear", 0)(messages)

    report = Pedal(tripling("a", 0), escalate_to=dear).fit(ROWS[:100], max_loss=0.01).report
    assert (report["unit"], report["stages"]) == ("seconds", [{"models": ["a"], "needed": 1}])


def test_a_lone_cheap_model_that_is_down_or_gives_up_is_passed_over():
    fitted = cascade(0).fit(ROWS, max_loss=0.01)
    for broken in (down(ConnectionError()), saying("I do not know.")):
        fitted.models[0].function = broken
        assert answers(fitted.replace(max_attempts=1), FRESH[:1])[0].decided_by == "escalation"


def test_it_is_saved_without_its_rows_and_decides_alike(tmp_path):
    pedal, path = cascade(0.1, 0.1, 0.1, min_confidence=1), tmp_path / "cascade.json"
    fitted = pedal.fit(ROWS, max_loss=0.01)
    fitted.save_config(path)
    models = [model.function for model in pedal.models]
    loaded = Pedal.from_config(path, models=models, escalate_to=pedal.escalate_to.function)
    assert [(d.text, d.cost) for d in answers(loaded)] == [(d.text, d.cost) for d in answers(fitted)]
    assert loaded.report == fitted.report and "times three" not in path.read_text()
    with pytest.warns(UserWarning, match="another model in the place of c"):
        Pedal.from_config(path, models=models[::-1], escalate_to=pedal.escalate_to.function)
    for change in ({"min_confidence": 0.5}, {"escalate_to": None}, {"system": "Be brief."}):
        with pytest.raises(InvalidInputError):
            loaded.replace(**change)
    content = json.loads(path.read_text())
    content["cascade"]["tiers"][0]["models"] = [0, 7]
    path.write_text(json.dumps(content))
    with pytest.raises(InvalidInputError, match="damaged"):
        Pedal.from_config(path, models=models, escalate_to=models[0])


def sure(messages):
    return "3"


def test_it_can_be_pickled():
    fitted = Pedal(sure, escalate_to=sure, prices={"sure": PRICES["a"]}).fit([f"{n}?" for n in range(100)], max_loss=0)
    assert pickle.loads(pickle.dumps(fitted)).cascade == fitted.cascade


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rows": ROWS[:99] * 2}, "at least 100 different rows"),
        ({"max_loss": 1}, "such as 0.01"),
        ({"teacher": sure}, "no use for teacher"),
        ({"holdout": 2.0}, "holdout is a share"),
    ],
)
def test_mistakes_are_refused_before_anything_is_paid(options, message):
    asked = []
    with pytest.raises(InvalidInputError, match=message):
        cascade(0.1, asked=asked).fit(**{"rows": ROWS, "max_loss": 0.01} | options)
    assert not asked


def test_it_needs_escalate_to_and_that_needs_a_threshold_or_a_fit():
    with pytest.raises(InvalidInputError, match="escalate_to"):
        Pedal(sure).fit(ROWS, max_loss=0.01)
    with pytest.raises(InvalidInputError, match=r"min_confidence.*max_loss"):
        cascade(0.1).ask("1?")


def test_the_page_plots_every_model_and_keeps_names_as_text():
    pedal = Pedal([tripling("<b>a</b>", 0.1), tripling("b", 0.1)], escalate_to=tripling("dear", 0))
    page = render_fit("sums", pedal.fit(ROWS, max_loss=0.01).report)
    assert page.count("<circle") == 4 and "&lt;b&gt;a" in page and "<b>a" not in page


@pytest.mark.parametrize(("wrong", "min_confidence"), [((0.07, 0.1), 0.8), ((0.01, 0.3), 0.8), ((0.1, 0.1), 1)])
def test_a_fit_without_max_loss_still_escalates_where_the_models_differ(wrong, min_confidence):
    pedal = cascade(*wrong, min_confidence=min_confidence)
    fitted = pedal.fit(ROWS[:150], embedder=None)
    before, after = ([d.decided_by == "escalation" for d in answers(one)] for one in (pedal, fitted))
    assert all(still for was, still in zip(before, after, strict=True) if was)
    assert 0 < sum(after) < len(after) / 2


def test_the_example_shows_a_saving():
    report = runpy.run_path(ROOT / "examples/cascade.py")["cascade"].report
    assert report["saving"] > 0.6 and report["loss"]["value"] <= 0.01
