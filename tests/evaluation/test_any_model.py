"""`evaluate` on functions and on Pedals, with no local model."""

import pytest

from ensembles import InvalidInputError, Pedal
from ensembles.evaluation import evaluate, load_task
from ensembles.members import FakeMember
from tests.pedal.tasks import bag_of_words, tickets


def knows(*remainders):
    def model(messages):
        return "yes" if int(messages[-1]["content"].split("q")[-1].split()[0]) % 3 in remainders else "no"

    return model


@pytest.fixture
def task(tmp_path):
    (tmp_path / "rows.csv").write_text("question,answer\n" + "".join(f"q{n},yes\n" for n in range(12)))
    (tmp_path / "shown.csv").write_text("question,answer\n" + "".join(f"q{n},yes\n" for n in range(20, 24)))
    return load_task(data=tmp_path / "rows.csv", exemplars=tmp_path / "shown.csv")


def scores(results):
    return {summary.method: round(summary.accuracy.value) for summary in results.summaries}


def test_models_that_err_apart_win_by_a_vote(task):
    models, alone = [knows(0, 1), knows(1, 2), knows(0, 2)], {f"greedy:{n}": 67 for n in (1, 2, 3)}
    assert scores(evaluate(models, task)) == alone | {"vote:1+2+3": 100}
    assert scores(evaluate(Pedal(models), task)) == alone | {"yours": 100}


def test_local_models_and_others_are_compared(task):
    models = [FakeMember("yes"), knows(0), FakeMember("yes", name="second")]
    expected = {"greedy:1": 100, "greedy:2": 33, "greedy:3": 100, "vote:1+2+3": 100, "ptoco:1+3": 100}
    assert scores(evaluate(models, task, ["vote", "ptoco:1+3"])) == expected
    with pytest.raises(InvalidInputError, match="only local models"):
        evaluate(models, task, ["ptoco"])


def test_pedals_alone_are_compared_with_each_other(task, tmp_path):
    results = evaluate(None, task, [Pedal(knows(0)), Pedal(knows(0, 1))], out=tmp_path / "run")
    assert scores(results) == {"fitted:1": 33, "fitted:2": 67}
    assert results.verdict.startswith("fitted:2 scores 66.7")


def test_a_pedal_in_the_papers_layout_is_not_scored_on_its_exemplars(task):
    examples = [{"question": f"q{n}", "answer": "yes"} for n in (1, 2, 4, 5)]
    results = evaluate(None, task, [Pedal(knows(0), examples, layout="text", prompt="{examples}\n{question}")])
    assert (scores(results), len(results.task.rows)) == ({"fitted:1": 50}, 8)


@pytest.mark.filterwarnings("ignore:The rows are only")
def test_a_classifier_has_no_model_to_be_compared_with(tmp_path):
    (tmp_path / "new.csv").write_text("question,answer\n" + "".join(f"my loan interest x{n},loan\n" for n in range(12)))
    classifier, task = Pedal(None).fit(tickets(45), embedder=bag_of_words), load_task(data=tmp_path / "new.csv")
    assert scores(evaluate(classifier, task)) == {"yours": 100}
    with pytest.raises(InvalidInputError, match="needs a language model"):
        evaluate(classifier, task, ["pedal"])
