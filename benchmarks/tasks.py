"""What `fit` gains on six tasks, through the saved file and `ChatPedal`.

python -m benchmarks.tasks {fit,alone,time,table} DATA RESULTS [TASK ...]

DATA holds banking77/train.csv, restaurant8k/train_2.json, xquad/xquad.en.json, svamp/SVAMP.json and
bfcl/BFCL_v4_simple_python{,.answers}.json. Every call is saved under RESULTS, so a run goes on where it stopped, and
`alone` asks only what `fit` has not. `time` uses no saved call.
"""

import argparse
import contextlib
import json
import time
from pathlib import Path
from statistics import fmean, median

from benchmarks.tasks_data import TASKS
from ensembles import EnsembleError, Pedal, PToco
from ensembles.members import HuggingFaceMember
from ensembles.pedal.fitting.journal import journal_at
from ensembles.pedal.fitting.report import confidence_figures
from ensembles.scoring import intervals
from ensembles.scoring.scorers import scorer_for
from langchain_ensembles import ChatPedal

PAIR = ["HuggingFaceTB/SmolLM2-360M-Instruct", "ibm-granite/granite-4.0-350m"]
TIMED = 12  # rows


def member(name, **options):
    return HuggingFaceMember(name, quantization="int8", **options)


def show(stage, done, total):
    print(time.strftime("%X"), stage, done, "of", total, flush=True)


def fit(task, folder, models=PAIR, name="pair", progress=show):
    how = {"holdout": task.reported, "max_tried": task.max_tried, "journal": folder / "calls.jsonl"}
    with Pedal(list(map(member, models)), **task.arguments) as pedal:
        pedal.fit(task.fitted, task.scorer, nearest=task.nearest, progress=progress, **how).save_config(
            folder / f"{name}.json"
        )


def alone(task, folder, progress=show):
    """The baseline's model, fitted without the other."""
    fit(task, folder, [PAIR[Pedal.from_config(folder / "pair.json").fitted.baseline.models[0]]], "alone", progress)


def invoke(chat, row):
    """The reply's output and its confidence. A failure is a wrong answer."""
    try:
        message = chat.invoke(row.variables, **({"tools": row.tools} if row.tools else {}))
    except EnsembleError:
        return "", 0.0
    calls = [{"name": call["name"], "arguments": call["args"]} for call in message.tool_calls]
    return calls or message.text, message.response_metadata["confidence"]


def deployed(task, folder, name):
    """The figures of a saved file in `ChatPedal`. Calls that were made before are answered from the journal."""
    chat, scorer = ChatPedal(config_file=folder / f"{name}.json"), scorer_for(task.scorer, [task.fitted[0].answer])
    keys = [row.key for row in task.reported]
    asked = [task.reported[keys.index(key)] for key in dict.fromkeys(keys)]  # the first of any copies, as in the fit
    with journal_at(folder / "calls.jsonl") as journal, chat.pedal:
        chat.pedal.dispatch = journal.ask
        outputs, confidences = zip(*(invoke(chat, row) for row in asked), strict=True)
    scores = [scorer.score(output, row.answer) for output, row in zip(outputs, asked, strict=True)]
    report = chat.pedal.report
    theirs = [line["baseline_score"] for line in report["reported"]]
    figures = confidence_figures(confidences, list(map(scorer.is_right, scores)))
    return {
        "rows": report["rows"],
        "baseline": f"{100 * fmean(theirs):.1f} by {report['baseline']['name']}",
        "score": 100 * fmean(scores),
        "score in the report": 100 * report["fitted"]["score"],
        "gain": intervals.difference(scores, theirs),
        **{key: figures[key] for key in ("auroc", "calibration_error", "confident_half")},
        **{key: report[key] for key in ("kept_baseline", "fitted", "cheaper")},
    }


def time_questions(task, folder):
    """One question at a time, the sides in turns, each with members and so caches of its own."""
    chat = ChatPedal(config_file=folder / "pair.json")
    fitted, turns, same = chat.pedal.fitted, [], 0
    # Members with equal options would share their cache, and the second side would find its prompt read.
    single, wording = PToco([member(PAIR[fitted.baseline.models[0]], cache_bytes=2**31 + 1)]), fitted.panel.wording
    step = len(task.reported) // TIMED
    with chat.pedal, single:
        for row in [task.fitted[-1], *task.reported[::step][:TIMED]]:  # the first loads, and caches the exemplars
            question, start = wording.of_row(row), time.perf_counter()
            live, _ = invoke(chat, row)
            middle = time.perf_counter()
            with contextlib.suppress(EnsembleError):
                single.generate(wording.messages(question, fitted.exemplars), **question.options)
            turns.append((middle - start, time.perf_counter() - middle))
            saved = [line["text"] for line in fitted.report["reported"] if line["question"] == row.question]
            same += (live if isinstance(live, str) else json.dumps(live[0], ensure_ascii=False)) in saved
    ours, theirs = map(fmean, zip(*turns[1:], strict=True))
    result = {"seconds": ours, "baseline seconds": theirs, "ratio": ours / theirs, "answers as in the batch": same}
    (folder / "time.json").write_text(json.dumps(result))
    print(folder.name, result)


def logistic_regression(task):
    """On the same embeddings and rows, with the penalty chosen by cross-validation on the fitted ones."""
    from sentence_transformers import SentenceTransformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV

    encoder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    sides = [
        (encoder.encode([r.question for r in rows]), [r.answer for r in rows]) for rows in (task.fitted, task.reported)
    ]
    return 100 * GridSearchCV(LogisticRegression(max_iter=1000), {"C": [1, 10, 100, 1000]}, cv=3).fit(*sides[0]).score(
        *sides[1]
    )


def table(tasks, results):
    lines = []
    for name, task in tasks.items():
        line = deployed(task, results / name, "pair")
        if (results / name / "alone.json").exists():
            own = deployed(task, results / name, "alone")
            line["alone"] = {key: own[key] for key in ("score", "auroc", "fitted")}
        if (results / name / "time.json").exists():
            line |= json.loads((results / name / "time.json").read_text())
        if name == "banking77":
            line["logistic regression"] = logistic_regression(task)
        print(name, json.dumps(line, indent=1, default=lambda gain: gain.show("+")), flush=True)
        lines.append(line)
    gains = [line["gain"].value for line in lines]
    print(f"gain: mean {fmean(gains):+.2f} (target 10), least {min(gains):+.2f} (target -2)")
    print(f"AUROC: mean {fmean(line['auroc'] for line in lines):.3f} (target 0.8)")
    print(f"calibration error: mean {fmean(line['calibration_error'] for line in lines):.3f} (target 0.08)")
    if ratios := [line["ratio"] for line in lines if "ratio" in line]:
        print(f"time against the baseline: median {median(ratios):.2f} over {len(ratios)} tasks (target 2.5)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["fit", "alone", "time", "table"])
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("tasks", nargs="*", help=f"some of {', '.join(TASKS)}; by default all")
    arguments = parser.parse_args()
    tasks = {name: TASKS[name](arguments.data) for name in arguments.tasks or TASKS}
    if arguments.command == "table":
        table(tasks, arguments.results)
        return
    for name, task in tasks.items():
        {"fit": fit, "alone": alone, "time": time_questions}[arguments.command](task, arguments.results / name)


if __name__ == "__main__":
    main()
