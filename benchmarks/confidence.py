"""Confidence without labels, on the six tasks: fit the shipped weights on some rows, and report on others.

python -m benchmarks.confidence {fit,report} DATA RESULTS

`fit` prints the weights for ensembles/deciding/combiners/tokens.py. Every call is saved under RESULTS, so a run goes on
where it stopped, and weights are refitted without a model.
"""

import argparse
from pathlib import Path
from statistics import fmean

import numpy as np
from scipy.optimize import minimize
from sklearn.metrics import roc_auc_score

from benchmarks.tasks import PAIR, member
from benchmarks.tasks_data import TASKS
from ensembles import Pedal
from ensembles.deciding import answers
from ensembles.deciding.combiners.tokens import WEIGHTS, joint_confidence
from ensembles.fitting.journal import journal_at
from ensembles.scoring.scorers import scorer_for

FITTED, PAIRED, BATCH = 48, 24, 24  # rows of each task


def answered(model, task, rows, folder):
    """Each row's decision, and whether it is right. A question that fails has no decision."""
    scorer, pedal, decisions = scorer_for(task.scorer, [rows[0].answer]), Pedal(model, **task.arguments), []
    with journal_at(folder / "calls.jsonl") as journal:
        pedal.dispatch = journal.ask
        for start in range(0, len(rows), BATCH):
            asked = [{**row.variables, "tools": row.tools} for row in rows[start : start + BATCH]]
            decisions += pedal.ask_many(asked, return_exceptions=True)
    return [
        None
        if isinstance(one, Exception)
        else (one, scorer.is_right(scorer.score(answers.output(one.answer), row.answer)))
        for one, row in zip(decisions, rows, strict=True)
    ]


def likeliest(names, weights, cases):
    """The weights with those `names` refitted. A case is the log-probabilities of replies that agree, and the truth."""

    def loss(values):
        tried = weights | dict(zip(names, values, strict=True))
        confidences = np.clip([joint_confidence(replies, tried) for replies, _ in cases], 0.02, 0.98)
        return -fmean(np.log(np.where([right for _, right in cases], confidences, 1 - confidences)))

    found = minimize(loss, [0.5] * len(names), method="Powell", bounds=[(0, 5)] * len(names))
    return weights | {name: round(float(value), 2) for name, value in zip(names, found.x, strict=True)}


def fit(tasks, results):
    smol, granite = map(member, PAIR)
    lone, agreed = [], []
    for name, task in tasks.items():
        own = answered(granite, task, task.fitted[:FITTED], results / name)
        other = answered(smol, task, task.fitted[:PAIRED], results / name)
        lone += [([one[0].answer.logprobs], one[1]) for one in own if one]
        for first, second in zip(own, other, strict=False):
            if first and second and answers.key(first[0].answer, None) == answers.key(second[0].answer, None):
                agreed.append(([first[0].answer.logprobs, second[0].answer.logprobs], first[1]))
    weights = likeliest(["agreement"], likeliest(["lowest", "total"], WEIGHTS, lone), agreed)
    print(f"{len(lone)} lone replies and {len(agreed)} pairs that agree: WEIGHTS = {weights}")


def report(tasks, results):
    granite, aurocs = member(PAIR[1]), []
    for name, task in tasks.items():
        own = list(filter(None, answered(granite, task, task.reported, results / name)))
        right, confidences = [hit for _, hit in own], [decision.confidence for decision, _ in own]
        aurocs.append(roc_auc_score(right, confidences))
        figures = f"{100 * fmean(right):.1f}% right, mean confidence {fmean(confidences):.2f}, AUROC {aurocs[-1]:.3f}"
        print(f"{name}: {len(own)} answered, {figures}", flush=True)
    print(f"mean AUROC {fmean(aurocs):.3f} (target 0.75)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["fit", "report"])
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    arguments = parser.parse_args()
    tasks = {name: load(arguments.data) for name, load in TASKS.items()}
    {"fit": fit, "report": report}[arguments.command](tasks, arguments.results)


if __name__ == "__main__":
    main()
