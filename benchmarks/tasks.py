"""What `fit` gains over the best single model, on rows that it never saw.

python -m benchmarks.tasks DATA RESULTS [TASK ...]

DATA holds banking77/train.csv, restaurant8k/train_2.json, xquad/xquad.en.json, svamp/SVAMP.json and
bfcl/BFCL_v4_simple_python{,.answers}.json. Every call is saved under RESULTS, so a run goes on where it stopped.
"""

import argparse
import time
from pathlib import Path

from benchmarks.tasks_data import TASKS
from ensembles import Pedal
from ensembles.fitting import journal
from ensembles.members import HuggingFaceMember

PAIR = ["HuggingFaceTB/SmolLM2-360M-Instruct", "ibm-granite/granite-4.0-350m"]


def member(name):
    return HuggingFaceMember(name, quantization="int8")


def show(stage, done, total):
    print(time.strftime("%X"), stage, done, "of", total, flush=True)


def fit(task, folder):
    how = {"holdout": task.reported, "max_tried": task.max_tried, "journal": folder / "calls.jsonl"}
    with Pedal(list(map(member, PAIR if task.both_models else PAIR[1:])), **task.arguments) as pedal:
        fitted = pedal.fit(task.fitted, task.scorer, nearest=task.nearest, progress=show, **how)
    fitted.save_config(folder / "fitted.json")
    return fitted.report


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("tasks", nargs="*", help=f"some of {', '.join(TASKS)}; by default all")
    arguments = parser.parse_args()
    journal.perf_counter = time.process_time  # other work on the machine should not decide which voters are kept
    for name in arguments.tasks or TASKS:
        report = fit(TASKS[name](arguments.data), arguments.results / name)
        print(name, report["verdict"])
        for key in ("rows", "baseline", "fitted", "auroc", "calibration_error", "confident_half"):
            print(f"  {key}: {report[key]}", flush=True)


if __name__ == "__main__":
    main()
