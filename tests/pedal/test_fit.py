import itertools
import json
import pickle
import random

import pytest

from ensembles import InvalidInputError, LowConfidenceError, Pedal
from ensembles.deciding.combiners.logit import Choice, Table, probabilities
from ensembles.deciding.combiners.weighted import Weighted, calibrate
from ensembles.fitting import journal
from ensembles.fitting.report import confidence_figures
from ensembles.members import FakeMember
from tests.pedal.tasks import TOPICS, asked, bag_of_words, doubler, doubles, tickets
from tests.support.fakes import call_text


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Every batch takes the same time, unless a model moves the clock on."""
    now = [0.0]

    def read():
        now[0] += 0.5
        return now[0]

    monkeypatch.setattr(journal, "perf_counter", read)
    return now


def trio():
    return [doubler(lambda n, own=own: n % 4 == own, by=own + 1) for own in range(3)]


def kept(pedal):
    return pedal.report["fitted"]["voters"]


def test_models_that_err_on_different_rows_are_combined():
    fitted = Pedal(trio()).fit(doubles(), embedder=None)
    report = fitted.report
    assert (report["fitted"]["score"], report["kept_baseline"], len(kept(fitted))) == (1, False, 3)
    assert 0.6 < report["baseline"]["score"] < 0.9
    assert report["gain"]["value"] == pytest.approx(1 - report["baseline"]["score"])
    decision = fitted.ask("Double 1000")
    assert (decision.text, decision.calibrated, decision.decided_by) == ("2000", True, "fitted")
    assert decision.candidates[decision.selected] == "2000"


def test_the_best_model_is_kept_when_nothing_beats_it_and_a_witness_tells_when_to_doubt_it():
    good, witness = doubler(lambda n: n % 4 == 0), doubler(lambda n: n % 4 == 0 or n % 16 == 1, by=2)
    fitted = Pedal([lambda _: "7", witness, good]).fit(doubles(), embedder=None)
    assert fitted.report["verdict"].startswith("Nothing clearly beat off by 1 with no exemplars")
    assert kept(fitted) == ["off by 2 with no exemplars", "off by 1 with no exemplars"]
    assert all(line["text"] == line["baseline_text"] for line in fitted.report["reported"])
    assert fitted.ask("Double 1002").confidence > 0.9 > 0.4 > fitted.ask("Double 1000").confidence
    threshold = next(one for one in fitted.report["thresholds"] if one["wanted"] == 0.8)
    assert (threshold["accuracy"], 0.5 < threshold["answered"] < 0.9) == (pytest.approx(1, abs=0.1), True)
    with pytest.raises(LowConfidenceError):
        fitted.replace(min_confidence=0.9).ask("Double 1000")


def test_a_models_own_likelihood_tells_right_from_wrong():
    def reply(prompt):
        n = asked(prompt)
        return {str(2 * n): 0.95, "x": 0.05} if n % 2 else {str(2 * n + 1): 0.4, "x": 0.3, "y": 0.3}

    fitted = Pedal(FakeMember(reply)).fit(doubles(60), embedder=None)
    assert kept(fitted) == ["fake with no exemplars"]  # the probabilities come with its reply
    assert fitted.report["auroc"] == 1


def test_samples_win_where_many_paths_lead_to_the_right_answer():
    def reply(prompt):
        n = asked(prompt)
        return {"0 it is: 1": 0.15} | {f"{path} so {2 * n}": 0.085 for path in "abcdefghij"}

    fitted = Pedal(FakeMember(reply)).fit(doubles(60), embedder=None)
    assert (fitted.report["baseline"]["score"], fitted.report["fitted"]["score"] > 0.8) == (0, True)
    decision = fitted.ask("Double 500")
    assert decision.text.endswith("so 1000")
    right = [text.endswith("1000") for text in decision.candidates[1:]]
    assert (sum(right), len(right) < 5) == (3, True)  # three that agree cannot be overturned


def test_scoring_labels_takes_off_a_models_bias():
    def reply(prompt):
        return {"card": 0.9, "loan": 0.01, "app": 0.01} | {list(TOPICS)[asked(prompt) % 3]: 0.08} | {"card": 0.9}

    fitted = Pedal(FakeMember(reply)).fit(tickets(), embedder=None)
    assert kept(fitted) == ["fake with no exemplars, scoring labels"]
    assert (fitted.report["baseline"]["score"] < 0.6, fitted.report["fitted"]["score"]) == (True, 1)


def test_neighbours_vote_and_a_strange_question_is_doubted():
    schema = {"type": "object", "properties": {"topic": {"enum": list(TOPICS)}}, "required": ["topic"]}
    fitted = Pedal(lambda _: {"topic": "card"}, json_schema=schema).fit(tickets(), embedder=bag_of_words)
    assert kept(fitted) == ["the nearest labelled rows"]
    usual, strange = fitted.ask_many(["my loan interest repay", "a poem of the sea and the borrow pit"])
    assert (usual.value, usual.confidence > 0.9, strange.confidence < 0.1) == ({"topic": "loan"}, True, True)
    other = fitted.ask("my loan", json_schema={"type": "object", "properties": {"mood": {}}})
    assert (other.calibrated, other.decided_by) == (False, "only_candidate")


@pytest.mark.parametrize("spelt", [bool, lambda truth: str(truth).upper()])
@pytest.mark.parametrize("boxed", [False, True])
def test_true_and_false_are_labels_under_a_boolean_schema(spelt, boxed):
    schema = {"type": "object", "properties": {"card": {"type": "boolean"}}} if boxed else {"type": "boolean"}
    yes, no = ({"card": truth} if boxed else truth for truth in (True, False))
    rows = [{**row, "answer": spelt(row["answer"] == "card")} for row in tickets()]
    fitted = Pedal(lambda _: json.dumps(no), json_schema=schema).fit(rows, embedder=bag_of_words)
    assert [one.value for one in fitted.ask_many(["my card chip pin", "my app login crash"])] == [yes, no]
    assert fitted.report["fitted"]["score"] == 1


def test_objects_are_a_closed_set_however_their_cells_are_spaced():
    rows = [{**row, "answer": f'{{"topic":"{row["answer"]}"}}'} for row in tickets()]
    fitted = Pedal(lambda _: {"topic": "card"}).fit(rows, embedder=bag_of_words)
    assert (kept(fitted), fitted.ask("my app login crash").text) == (["the nearest labelled rows"], '{"topic": "app"}')


def test_nearest_exemplars_are_chosen_with_the_cheaper_choice_shown():
    rows = [{"question": f"double kind{n // 5} n{n}", "answer": f"answer {n}"} for n in range(150)]

    def model(messages):
        kind = messages[-1]["content"].split()[1]
        return f"answer {asked(messages)}" if len(messages) > 1 and f"{kind} " in messages[-3]["content"] else "no"

    fitted = Pedal(model).fit(rows, embedder=bag_of_words)
    assert "model with nearest exemplars" in kept(fitted)
    assert fitted.report["cheaper"]["loses"] > 0.6
    assert "nearest exemplars" not in str(Pedal(model).fit(rows, embedder=bag_of_words, nearest=False).report["voters"])


def test_fields_are_voted_on_one_by_one_and_the_winner_is_valid():
    def writer(bad):
        return lambda messages: {name: asked(messages) + 1000 * (name == bad) for name in "abc"}

    schema = {"type": "object", "properties": {name: {"type": "integer"} for name in "abc"}}
    rows = [{"question": f"n{n}", "answer": dict.fromkeys("abc", n)} for n in range(60)]
    fitted = Pedal([writer(bad) for bad in "abc"], json_schema=schema).fit(rows, embedder=None)
    assert (fitted.report["fitted"]["by_field"], fitted.ask("n77").value) == (True, dict.fromkeys("abc", 77))
    assert (
        fitted.ask("n77", json_schema=schema | {"not": {"const": dict.fromkeys("abc", 77)}}).value
        != fitted.ask("n77").value
    )


def test_rows_bring_their_own_tools():
    def tool(n):
        return {"name": f"f{n}", "parameters": {"type": "object", "properties": {"x": {"type": "integer"}}}}

    member = FakeMember(lambda prompt: call_text(f"f{asked(prompt)}", f'{{"x": {asked(prompt) // 2 * 2}}}'))
    rows = [
        {"question": f"n{n}", "tools": [tool(n)], "answer": {"name": f"f{n}", "arguments": {"x": n}}} for n in range(40)
    ]
    fitted = Pedal(member, tool_choice="any", n_shots=1).fit(rows, embedder=None)
    even, odd = (fitted.ask(f"n{n}", tools=[tool(n)]) for n in (100, 101))
    assert (even.tool_calls[0].arguments, even.calibrated, even.confidence > 0.5 > odd.confidence) == (
        {"x": 100},
        True,
        True,
    )


def test_a_slow_voter_that_is_no_better_is_dropped_after_one_slice(clock):
    heard = []

    def slow(messages):
        heard.append(messages)
        clock[0] += 5
        return doubler(lambda n: False)(messages)

    fitted = Pedal([doubler(lambda n: False), slow]).fit(doubles(), embedder=None)
    assert len(heard) == 2 * 24
    assert {v["why"][:21] for v in fitted.report["voters"] if v["name"].startswith("slow")} == {"over twice as slow as"}


def test_no_row_is_shown_its_own_answer_or_its_passage_and_reported_rows_are_never_shown():
    heard = []
    passages = [f"passage{p} " * 20 for p in range(30)]
    rows = [{"context": passages[n % 30], "question": f"n{n}", "answer": f"a{n}"} for n in range(120)]
    pedal = Pedal(lambda messages: heard.append(messages) or "no", prompt="{context}\n{question}")
    with pytest.warns(UserWarning, match="share their context"):
        fitted = pedal.fit(rows, embedder=bag_of_words)
    reported = {int(line["question"][1:]) % 30 for line in fitted.report["reported"]}
    shown = [(asked(messages) % 30, asked([turn]) % 30) for messages in heard for turn in messages[:-1:2]]
    assert len(shown) > 500
    assert not [pair for pair in shown if pair[0] == pair[1] or pair[1] in reported]
    assert not reported & {int(row.question[1:]) % 30 for row in fitted.fitted.split.fitted}


def test_duplicates_and_rare_labels_are_named_and_do_not_leak():
    rows = [*tickets(60), {"question": "hello", "answer": "greeting"}]
    copies = [{"question": row["question"].upper(), "answer": row["answer"]} for row in rows[:20]]
    with pytest.warns(UserWarning) as caught:
        fitted = Pedal(lambda _: "card").fit([*rows, *copies, {**rows[0], "answer": "app"}], embedder=None)
    notes = " ".join(str(warning.message) for warning in caught)
    assert all(part in notes for part in ("21 duplicate questions", "different answers", "only once", "greeting"))
    questions = [row.question for row in fitted.labelled]
    assert sorted(questions) == sorted(row["question"] for row in rows)
    with pytest.warns(UserWarning, match="10 rows repeat"):
        assert len(Pedal(lambda _: "card").fit(tickets(60), holdout=tickets(10), embedder=None).labelled) == 60


def test_a_killed_fit_resumes_without_asking_anything_twice(tmp_path):
    count, heard, models = itertools.count(), [], trio()

    def flaky(messages):
        if next(count) == 100:
            raise RuntimeError("down")
        heard.append(json.dumps(messages))
        return models[0](messages)

    pedal, stages = Pedal([flaky, *models[1:]]), []
    with pytest.raises(RuntimeError, match="down"):
        pedal.fit(doubles(), embedder=None, journal=tmp_path / "j.jsonl")
    resumed = pedal.fit(
        doubles(), embedder=None, journal=tmp_path / "j.jsonl", progress=lambda *step: stages.append(step)
    )
    assert (len(heard), resumed.report["fitted"]["score"]) == (len(set(heard)), 1)
    assert stages[-1] == ("Measuring", 45, 45)
    before = len(heard)
    assert pedal.fit(doubles(), embedder=None, journal=tmp_path / "j.jsonl").report == resumed.report
    assert len(heard) == before


async def test_the_file_runs_exactly_what_was_measured(tmp_path):
    models = trio()
    fitted = Pedal(models, system="S").fit(doubles(), embedder=bag_of_words)
    fitted.save_config(tmp_path / "f.json")
    with pytest.raises(InvalidInputError, match="Pass embedder="):
        Pedal.from_config(tmp_path / "f.json", models=models)
    loaded = Pedal.from_config(tmp_path / "f.json", models=models, embedder=bag_of_words)
    lines = loaded.report["reported"]
    decisions = await loaded.aask_many([line["question"] for line in lines])
    assert [(d.text, pytest.approx(d.confidence)) for d in decisions] == [(x["text"], x["confidence"]) for x in lines]
    assert loaded.fingerprint == fitted.fingerprint != Pedal(models, system="S").fingerprint
    with pytest.raises(InvalidInputError, match="another system"):
        loaded.replace(system="T")
    with pytest.raises(InvalidInputError, match="was made with the models"):
        Pedal.from_config(tmp_path / "f.json", models=models[:1], embedder=bag_of_words)


def always_card(messages):
    return "card"


def test_a_fitted_pedal_pickles():
    fitted = Pedal(always_card).fit(tickets(), embedder=bag_of_words)
    assert pickle.loads(pickle.dumps(fitted)).ask("my app login crash").text == "app"


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ({}, {"rows": doubles(20)}, "Too few rows: 14 to fit and 6 to report"),
        ({}, {"rows": []}, "Too few rows"),
        ({}, {"holdout": 1.5}, "holdout is a share"),
        ({}, {"embedder": 3}, "embedder is"),
        ({}, {"embedder": lambda texts: [1.0]}, "one vector"),
        ({}, {"scorer": "f2"}, "Did you mean|Choose from"),
        ({"json_schema": {"type": "integer", "maximum": 100}}, {}, "Row 52.*breaks the schema"),
    ],
)
def test_bad_input(arguments, options, message):
    with pytest.raises(InvalidInputError, match=message):
        Pedal(trio(), **arguments).fit(**{"rows": doubles(), "embedder": None, **options})


def test_the_logit_recovers_the_weights_that_made_the_data():
    rng, truth, choices = random.Random(0), {"x": 2.0, "none": -1.0}, []
    for _ in range(4000):
        options = [*({"x": rng.gauss(0, 1)} for _ in range(rng.randint(1, 3))), {"none": 1.0}]
        (pick,) = rng.choices(range(len(options)), probabilities(truth, options))
        choices.append(Choice(options, [place == pick for place in range(len(options))]))
    assert Table(choices).fit() == pytest.approx(truth, abs=0.12)


def test_calibration_finds_the_level_and_keeps_the_order():
    weights = calibrate([0.6] * 100 + [0.7] * 100, [True] * 190 + [False] * 10)
    low, high = map(Weighted(calibration=weights).calibrated, (0.6, 0.7))
    assert 0.9 < low < high < 0.97


def test_the_figures_of_confidence():
    figures = confidence_figures([0.9, 0.8, 0.6, 0.6, 0.2], [True, False, True, False, False])
    assert figures["auroc"] == pytest.approx((3 + 1.5) / 6)
    assert figures["calibration_error"] == pytest.approx((0.1 + 0.8 + 0.4 + 0.6 + 0.2) / 5)
    assert [(p["answered"], p["accuracy"]) for p in figures["coverage"]] == [(0.2, 1), (0.4, 0.5), (0.8, 0.5), (1, 0.4)]
