"""A fit stores each turn of a conversation once, and gives its rows back whole."""

import json
import random

import pytest

from ensembles import InvalidInputError, Pedal
from ensembles.fitting.duplicates import groups_of
from ensembles.rows.files import Row, rows_of
from ensembles.rows.journal import open_journal
from tests.pedal.tasks import bag_of_words, made_up_words


def chats(count, exchanges):
    rng = random.Random(0)

    def exchange():
        asked = {"role": "user", "content": " ".join(made_up_words(rng, 8))}
        return [asked, {"role": "assistant", "content": rng.choice(["yes", "no"])}]

    return [{"messages": [turn for _ in range(exchanges) for turn in exchange()]} for _ in range(count)]


def reopened(rows, path):
    fitted = Pedal(None).fit(rows, embedder=bag_of_words, max_tried=20)
    fitted.save_config(path)
    assert Pedal.from_config(path, embedder=bag_of_words).labelled == fitted.labelled
    return path.read_text()


def test_a_turn_is_saved_no_more_often_in_a_long_conversation(tmp_path):
    logs = chats(8, 30)
    saved = reopened(logs, tmp_path / "fit.json")
    # In its thread, as a question, and maybe in the report.
    assert {saved.count(log["messages"][0]["content"]) for log in logs} <= {2, 3}


def test_the_steps_after_a_question_are_saved_once(tmp_path):
    def run(name):
        after = [{"role": "assistant", "content": f"step {step} of {name}"} for step in range(10)]
        return [Row(name, "ab"[n % 2], "ab"[n % 2], after=after[:n], conversation=name) for n in range(11)]

    rows = [row for name in made_up_words(random.Random(0), 8) for row in run(name)]
    assert reopened(rows, tmp_path / "fit.json").count(f"step 0 of {rows[0].question}") == 1


def test_rows_that_share_only_their_first_turn_keep_their_own(tmp_path):
    system = {"role": "system", "content": "Be brief."}
    rows = [{"question": [system, *log["messages"][:-1]], "answer": "ab"[n % 2]} for n, log in enumerate(chats(40, 2))]
    assert json.loads(reopened(rows, tmp_path / "fit.json"))["version"] == 3


def test_long_conversations_that_differ_in_an_id_are_one_group():
    first, other = chats(2, 20)
    copy = json.loads(json.dumps(first))
    copy["messages"][0]["content"] += " #4471"
    assert groups_of(rows_of([first, copy, other])) == [0] * 40 + [1] * 20


def test_a_key_tells_histories_apart_but_not_their_spelling():
    def key(earlier):
        return Row("Why?", None, "", before=[{"role": "user", "content": earlier}]).key

    assert key("It  broke") == key("it broke") != key("It works")


def test_a_journal_is_read_by_its_own_version(tmp_path):
    with open_journal(tmp_path / "a.jsonl", 2, {}) as (_, save):
        save({"done": 1})
    with open_journal(tmp_path / "a.jsonl", 2, {}) as (lines, _):
        assert lines == [{"done": 1}]
    with pytest.raises(InvalidInputError, match="has version 2"), open_journal(tmp_path / "a.jsonl", 1, {}):
        pass
