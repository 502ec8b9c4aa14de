"""Classifying: with no model, with many labels, with sets of labels, and as more rows come."""

import itertools
import json
import pickle
import random
import stat

import pytest

from ensembles import InvalidInputError, Pedal
from ensembles.fitting.duplicates import groups_of
from ensembles.members import FakeMember
from ensembles.rows.files import rows_of
from langchain_ensembles import ChatPedal
from llama_index.llms.ensembles import PedalLLM
from tests.pedal.tasks import TOPICS, bag_of_words, cues, made_up_words, varied


def about(*labels):
    return " ".join(word for label in labels for word in cues(label))


@pytest.fixture(scope="module")
def fitted():
    return Pedal(None).fit(varied(90), embedder=bag_of_words)


def test_no_model_is_needed_anywhere(fitted, tmp_path):
    fitted.save_config(path := tmp_path / "f.json")
    loaded = Pedal.from_config(path, embedder=bag_of_words)
    assert loaded.ask(about("app")) == fitted.ask(about("app")) == pickle.loads(pickle.dumps(fitted)).ask(about("app"))
    assert (
        ChatPedal(pedal=loaded).invoke(about("app")).text == PedalLLM(pedal=loaded).complete(about("app")).text == "app"
    )
    assert (fitted.report["baseline"]["name"], stat.S_IMODE(path.stat().st_mode)) == ("the commonest answer", 0o600)


def test_what_a_pedal_without_a_model_refuses(fitted):
    with pytest.raises(InvalidInputError, match="Call fit first"):
        Pedal(None).ask("?")
    with pytest.raises(InvalidInputError, match="needs an embedder"):
        Pedal(None).fit(varied(40), embedder=None)
    with pytest.raises(InvalidInputError, match="only answer with one of its fitted labels"):
        fitted.ask("?", json_schema={"type": "integer"})


def test_labels_that_look_like_numbers_stay_apart():
    labels = ["3.1", "3.10", "007", "7"]
    pedal = Pedal(None).fit(varied(60, labels), embedder=bag_of_words)
    assert [decision.text for decision in pedal.ask_many(list(map(about, labels)))] == labels


@pytest.mark.parametrize(("common", "one_offs"), [(210, 0), (10, 30)])
def test_neither_many_labels_nor_rare_ones_switch_the_nearest_rows_off(common, one_offs):
    labels = [f"topic {n}" for n in range(common)]
    rows = varied(max(170, 4 * common), labels) + varied(one_offs, [f"rare {n}" for n in range(one_offs)])
    pedal = Pedal(lambda _: "other").fit(rows, embedder=bag_of_words, max_tried=48, nearest=False, holdout=0.1)
    assert [decision.text for decision in pedal.ask_many(list(map(about, labels[:10])))] == labels[:10]


@pytest.mark.parametrize("schema", [None, {"type": "array", "items": {"enum": ["a", "b", "c", "d"]}}])
def test_a_set_is_decided_label_by_label(schema):
    rng, seen = random.Random(0), [["a"], ["b"], ["c"], ["d"], ["b", "a"], ["a", "b"], ["c", "d"], ["b", "c"]]
    rows = [{"question": " ".join([about(*own), *made_up_words(rng, 3)]), "answer": own} for own in seen * 12]
    pedal = Pedal(None, json_schema=schema).fit(rows, None if schema else "set", embedder=bag_of_words)
    decision = pedal.ask(about("d", "a"))  # a pair that no row has
    assert (sorted(json.loads(decision.text)), pedal.report["fitted"]["score"]) == (["a", "d"], 1)
    assert {label for label, p in decision.probabilities.items() if p > 0.5} == {"a", "d"}


def test_held_out_rows_serve_once_the_report_is_made():
    pedal = Pedal(None).fit(varied(60), holdout=varied(9, ["new"]) + varied(9, seed=1), embedder=bag_of_words)
    assert (pedal.report["fitted"]["score"], pedal.ask(about("new")).text) == (0.5, "new")


@pytest.mark.parametrize(
    ("first", "second", "together"),
    [
        ("My card was declined at the shop #1234", "my card was declined at the shop (ref 99)!!", True),
        ("Hello, this is Anna Berg and my card broke on 3 May", "Hello, this is Tom and my card broke on Friday", True),
        ("anna here, my new card has still not come", "tom here, my new card has still not come", True),
        ("My card was declined at the shop", "Where can I get a second card for my son", False),
    ],
)
def test_near_duplicates(first, second, together):
    assert groups_of(rows_of({"question": text, "answer": "x"} for text in (first, second))) == [
        0,
        0 if together else 1,
    ]


def test_sums_that_differ_in_a_number_are_no_duplicates():
    assert groups_of(rows_of({"question": f"What is twice {n}?", "answer": 2 * n} for n in (3, 4))) == [0, 1]


def test_copies_stay_on_one_side_and_count_once_in_the_test():
    rows = [{**row, "question": f"{row['question']} #{n}"} for row in varied(60, noise=1) for n in range(4)]
    pedal = Pedal(None).fit(rows, embedder=bag_of_words)
    sides = [{row.question[:-1] for row in side} for side in (pedal.fitted.split.fitted, pedal.fitted.split.held_out)]
    assert (sides[0] & sides[1], len(pedal.fitted.record.tested), pedal.report["fitted"]["score"] < 0.7) == (
        set(),
        18,
        True,
    )


def test_update_forgets_nothing_moves_nothing_and_asks_only_about_new_rows(tmp_path):
    heard, embedded = [], []

    def model(messages):
        heard.append(messages[-1]["content"])
        return "card"

    def embed(texts):
        embedded.extend(texts)
        return bag_of_words(texts)

    old, new = varied(60), varied(30, ["gift", "card"], seed=1)
    first = Pedal(model).fit(old, embedder=embed)
    first.save_config(tmp_path / "f.json")
    loaded = Pedal.from_config(tmp_path / "f.json", models=model, embedder=embed).load()
    heard.clear(), embedded.clear()
    second = loaded.update(new)
    assert sorted(heard) == sorted(embedded) == sorted(row["question"] for row in new)
    for side in ("fitted", "held_out"):
        before, after = (getattr(pedal.fitted.split, side) for pedal in (first, second))
        assert after[: len(before)] == before
    labels = [*TOPICS, "gift"]
    assert [decision.text for decision in second.ask_many(list(map(about, labels)))] == labels


def test_update_scores_only_the_new_label_on_old_rows():
    labels = [*TOPICS, "gift"]
    member = FakeMember(
        lambda prompt: (
            {"card": 0.9} | {max(labels, key=lambda one: max(map(prompt.rfind, cues(one)))): 0.1} | {"card": 0.9}
        )
    )
    first = Pedal(member).fit(varied(60), embedder=None)
    second = first.update(varied(45, ["gift"], seed=1))
    assert (first.report["fitted"]["score"], second.ask(about("gift")).text) == (1, "gift")


def test_update_corrects_an_answer_and_fit_says_what_it_drops(fitted):
    row = {**varied(1)[0], "answer": "app"}
    corrected = fitted.update([row])
    assert [one.answer for one in corrected.labelled if one.question == row["question"]] == ["app"]
    with pytest.warns(UserWarning, match="without the 90 rows"):
        fitted.fit(varied(40), embedder=bag_of_words)


def test_update_needs_the_scoring_function_that_a_file_could_not_hold(tmp_path):
    Pedal(None).fit(varied(40), lambda text, expected: text == expected, embedder=bag_of_words).save_config(
        tmp_path / "f"
    )
    with pytest.raises(InvalidInputError, match="Pass scorer= again"):
        Pedal.from_config(tmp_path / "f", embedder=bag_of_words).update([])


def test_a_file_refuses_other_models_and_is_not_calibrated_with_look_alikes(tmp_path):
    def saying(text):
        return lambda _: text

    def other(messages):
        return "card"

    Pedal(saying("card")).fit(varied(40), embedder=bag_of_words).save_config(path := tmp_path / "f.json")
    with pytest.raises(InvalidInputError, match="made with the models"):
        Pedal.from_config(path, models=other, embedder=bag_of_words)
    for text, embedder in itertools.product(["card", "app"], [bag_of_words, lambda texts: bag_of_words(texts) + 1]):
        decision = Pedal.from_config(path, models=saying(text), embedder=embedder).ask(about("app"))
        assert decision.calibrated == ((text, embedder) == ("card", bag_of_words))


@pytest.mark.parametrize("labels", [("1e3", "1000", "5"), ("+1", "1", "-1"), ("1.0", "1", "2")])
def test_labels_that_read_as_one_number_stay_apart_also_when_an_update_brings_one(labels):
    rows = varied(90, labels)
    early = Pedal(None).fit([row for row in rows if row["answer"] != labels[0]], embedder=bag_of_words)
    for fitted in (Pedal(None).fit(rows, embedder=bag_of_words), early.update(rows[::3])):
        assert [fitted.ask(row["question"]).text for row in rows[:3]] == list(labels)
