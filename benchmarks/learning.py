"""The figures on learning. `--data` holds the publishers' files, and `--cache` keeps vectors and replies."""

import argparse
import random
import tempfile
from pathlib import Path
from statistics import fmean

from benchmarks import learning_data as data
from benchmarks.learning_speed import speed
from benchmarks.tasks_data import restaurant8k
from ensembles import Learning, Pedal
from ensembles.members import HuggingFaceMember
from ensembles.scoring.values import canonical

QUESTIONS, TARGET = 6000, 0.95
NOISE, UNSEEN = 0.1, 20
STUDENT = "HuggingFaceTB/SmolLM2-135M-Instruct"


def stream(questions, answers, seed, embedder="auto", models=None, min_accuracy=TARGET, **options):
    """Each question's local answer, or None where the teacher was asked, and then the folder's report.

    A fit ends before the next question is asked, as it does where questions are seconds apart.
    """

    def teacher(messages):
        return answers[messages[-1]["content"]]

    local = []
    with tempfile.TemporaryDirectory() as folder:
        learn = Learning(folder, embedder=embedder, seed=seed)
        with Pedal(models, escalate_to=teacher, min_accuracy=min_accuracy, learn=learn, **options) as pedal:
            for question in questions:
                decision = pedal.ask(question)
                local.append(None if decision.decided_by == "escalation" else decision.value or decision.text)
                pedal.learner.wait()
            return local, pedal.learner.report()


def outcome(questions, local, answers):
    """The share that was answered locally, and the share of those that match `answers`."""
    pairs = zip(questions, local, strict=True)
    right = [canonical(own) == canonical(answers[question]) for question, own in pairs if own is not None]
    return len(right) / len(questions), fmean(right) if right else float("nan")


def data_sets(arguments):
    for name, read in data.DATA_SETS.items():
        truth = read(arguments.data)
        yield name, truth, data.embedder_of(truth, arguments.cache / f"{name}.npy")


def streams(arguments, noise=0.0):
    for name, truth, embedder in data_sets(arguments):
        labels, lines = sorted(set(truth.values())), []
        for seed in arguments.seeds:
            rng = random.Random(seed)
            questions, answers = rng.sample(list(truth), QUESTIONS), dict(truth)
            for question in rng.sample(questions, round(noise * QUESTIONS)):
                answers[question] = rng.choice([label for label in labels if label != truth[question]])
            local, report = stream(questions, answers, seed, embedder)
            share, agreed = outcome(questions, local, answers)
            last, _ = outcome(questions[-1000:], local[-1000:], answers)
            lines.append((last, 1 - share))
            print(
                f"{name}, noise {noise}, seed {seed}: last thousand local {last:.1%}, teacher asked {1 - share:.1%}, "
                f"local answers agree {agreed:.1%} and are right {outcome(questions, local, truth)[1]:.1%}, "
                f"shifts {report['tasks'][0]['shifts']}",
                flush=True,
            )
        last, asked = map(fmean, zip(*lines, strict=True))
        print(f"{name}, noise {noise}, mean: last thousand local {last:.1%}, teacher asked {asked:.1%}", flush=True)


def noisy(arguments):
    streams(arguments, NOISE)


def shift(arguments):
    """The unseen intents are kept out of the first half, and take their natural share of the second."""
    for name, truth, embedder in data_sets(arguments):
        for seed in arguments.seeds:
            rng = random.Random(seed)
            unseen = rng.sample(sorted(set(truth.values()) - {"oos"}), UNSEEN)
            shuffled = rng.sample(list(truth), len(truth))
            second = shuffled[: QUESTIONS // 2]
            first = [question for question in shuffled[len(second) :] if truth[question] not in unseen]
            questions = first[: QUESTIONS // 2] + second
            local, report = stream(questions, truth, seed, embedder)
            print(f"{name}, seed {seed}, shifts noticed {report['tasks'][0]['shifts']}")
            for start in range(2000, QUESTIONS, 1000):
                share, right = outcome(questions[start : start + 1000], local[start : start + 1000], truth)
                print(f"  from {start}: local {share:.1%}, right {right:.1%}", flush=True)


def budget(arguments):
    """`fit(teacher=...)` against the same number of questions drawn at random, on 2,000 others."""
    for name, truth, embedder in data_sets(arguments):
        scores = []
        for seed in arguments.seeds:
            questions = random.Random(seed).sample(list(truth), 5000)
            unlabelled, others = questions[:3000], questions[3000:]
            teacher = lambda messages, truth=truth: truth[messages[-1]["content"]]  # noqa: E731
            fits = [
                Pedal(None).fit(rows, teacher=teacher, max_teacher_calls=500, embedder=embedder)
                for rows in (unlabelled, unlabelled[:500])
            ]
            scores.append([outcome(others, [one.text for one in fit.ask_many(others)], truth)[1] for fit in fits])
        chosen, drawn = map(fmean, zip(*scores, strict=True))
        print(f"{name}, 500 calls: the most useful {chosen:.1%}, at random {drawn:.1%}", flush=True)


def negations(arguments):
    """How many usual questions the veto on negated requests takes from a fitted classifier, and how right they were."""
    for name, truth, embedder in data_sets(arguments):
        for seed in arguments.seeds:
            questions = random.Random(seed).sample(list(truth), 4000)
            rows, others = [{"question": one, "answer": truth[one]} for one in questions[:3000]], questions[3000:]
            decisions = Pedal(None).fit(rows, embedder=embedder, max_tried=200, holdout=0.05).ask_many(others)
            right = [own.text == truth[one] for one, own in zip(others, decisions, strict=True) if own.finding.is_veto]
            print(
                f"{name}, seed {seed}: {len(right)} of {len(others)} vetoed, of which {sum(right)} were right",
                flush=True,
            )


def real_teacher(arguments):
    truth = data.six_intents(arguments.data)
    questions = list(truth)[: arguments.questions]
    answers = data.replies_of_teacher(questions, arguments.cache / "teacher.jsonl")
    local, report = stream(questions, answers, 0, min_accuracy=0.9, **data.ROUTING)
    print(f"The teacher is right on {fmean(answers[question] == truth[question] for question in questions):.1%}.")
    show(questions, local, report, answers, truth)


def extraction(arguments):
    task = restaurant8k(arguments.data, reported=QUESTIONS)
    truth = {row.question: row.answer for row in (*task.fitted, *task.reported)}
    questions = list(truth)[: arguments.questions]
    student = HuggingFaceMember(STUDENT, quantization="int8")
    local, report = stream(questions, truth, 0, models=student, min_accuracy=0.8, **task.arguments)
    show(questions, local, report, truth, truth)


def show(questions, local, report, answers, truth):
    for start in (0, len(questions) - 100):
        share, agreed = outcome(questions[start:], local[start:], answers)
        right = outcome(questions[start:], local[start:], truth)[1]
        print(f"The last {len(questions) - start}: local {share:.1%}, agree {agreed:.1%}, right {right:.1%}")
    figures = report["all"]
    print(f"Of the checks that it would have answered, {figures['agreed']} of {figures['checked']} agreed.")
    print(report["tasks"][0]["state"], flush=True)


PARTS = {part.__name__: part for part in (streams, noisy, shift, budget, negations, speed, real_teacher, extraction)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 50_000], help="in the folder, for speed")
    parser.add_argument("--questions", type=int, help="the most to ask in a run with a real model")
    given = parser.parse_args()
    given.cache.mkdir(parents=True, exist_ok=True)
    for part in given.parts:
        PARTS[part](given)
