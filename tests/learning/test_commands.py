import json
import re
import shutil
import stat
from pathlib import Path

import pytest
from langchain_core.prompts import ChatPromptTemplate
from typer.testing import CliRunner

from ensembles import Learning, Pedal
from ensembles.cli import app
from ensembles.learning.records import Answered, Outcome, Task
from ensembles.learning.store import Store
from ensembles.members import FakeMember
from ensembles.rows.files import rows_of
from langchain_ensembles import ChatPedal, ChatPToco
from llama_index.llms.ensembles import PedalLLM, PTocoLLM
from tests.learning.traffic import questions, topic_of
from tests.pedal.tasks import bag_of_words

HOSTILE = "<script>alert(1)</script> \x1b[2J [bold]"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments, code=0):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def test_the_report_has_the_share_the_agreement_and_the_savings():
    store, task = Store("learned"), Task({}, HOSTILE)
    for number in range(100):
        agreed = None if number < 80 else number > 80
        store.record(Outcome(task, 0.9, row=Answered(f"q{number}", "card"), agreed=agreed, teacher_tokens=30))
    for _ in range(300):
        store.record(Outcome(task, 0.9, local=True))
    store.close()

    report = json.loads(run("learned", "learned", "--json").stdout)
    assert [span["local_share"] for span in report["history"]] == [0, 1, 1, 1]
    assert report["all"]["agreement"] == pytest.approx({"share": 0.95, "low": 0.7513, "high": 0.9987}, abs=1e-4)
    shown, page = run("learned", "learned").stdout, Path("learned/report.html").read_text()
    for text in (shown, page):
        assert "75% were answered locally. In all, that has saved 300 calls and about 9,000 tokens." in text
        assert "95.0 (75.1 to 99.9)" in text
    assert len(re.findall("<circle", page)) == 4 + 1
    assert "<script>" not in page
    assert "\x1b" not in shown


def test_rows_are_listed_exported_for_fit_and_deleted(trained):
    shutil.copytree(trained, "learned")
    row_id, source, question, answer = run("learned", "learned", "--list").stdout.splitlines()[0].split("\t")
    assert (source, answer) == ("check", topic_of(question))
    run("learned", "learned", "--delete", row_id, "--export", "rows.jsonl")
    assert {row.question: row.answer for row in rows_of("rows.jsonl")} == {
        other: topic_of(other) for other in questions(100) if other != question
    }
    assert stat.S_IMODE(Path("rows.jsonl").stat().st_mode) == 0o600
    assert "exists" in run("learned", "learned", "--export", "rows.jsonl", code=1).output


def test_a_folder_with_nothing_learned_is_named_and_not_made():
    assert "Nothing has been learned in missing" in run("learned", "missing", code=1).output
    assert not Path("missing").exists()


def test_fit_takes_a_function_as_its_teacher_and_a_file_with_no_answers(monkeypatch):
    monkeypatch.setattr("ensembles.backends.embedding.Embedder._load", lambda _: None)
    monkeypatch.setattr("ensembles.backends.embedding.Embedder._encode", lambda _, texts: bag_of_words(texts))
    Path("questions.csv").write_text("\n".join(["question", *questions(90)]))
    Path("my_teacher.py").write_text(
        "from tests.learning.traffic import topic_of\n\n"
        "def label(messages):\n    return topic_of(messages[0]['content'])\n"
    )
    flags = ["--teacher", "my_teacher.py:label", "--max-teacher-calls", "40", "--embedder", "words"]
    assert "agreement with the teacher, not truth" in run("fit", "--data", "questions.csv", *flags).stdout
    fitted = Pedal.from_config("fitted.json")
    assert (len(fitted.labelled), fitted.ask("my app crash").text) == (40, "app")


def test_a_langchain_chain_learns_from_a_chat_model_under_its_own_system_prompt():
    teacher = ChatPToco(models=[FakeMember(topic_of, tokens=["card", "loan", "app"])])
    model = ChatPedal(escalate_to=teacher, min_accuracy=0.8, learn=Learning("learned", embedder=bag_of_words, seed=0))
    chain = ChatPromptTemplate([("system", "Route it."), ("user", "{ticket}")]) | model
    with model.pedal as pedal:
        for question in questions(101):
            chain.invoke(question)
        pedal.learner.wait()
        replies = chain.batch(questions(60, seed=1))
        assert [reply.text for reply in replies] == list(map(topic_of, questions(60, seed=1)))
        assert {reply.response_metadata["pedal"]["decided_by"] for reply in replies} == {"fitted", "escalation"}
        assert pedal.learner.report()["all"]["tokens_saved"] > 0
        pedal.correct("my card", "fraud")
        assert chain.invoke("my card").text == "fraud"


def test_llama_index_keeps_what_its_teacher_says():
    llm = PedalLLM(escalate_to=PTocoLLM(models=[FakeMember("card")]), min_accuracy=0.9, learn="learned")
    with llm.pedal:
        assert llm.complete("Where is it?").text == "card"
    assert [(row["question"], row["answer"]) for row in Store("learned").rows()] == [("Where is it?", "card")]
