"""A local answer's time against that of embedding its question, and what a fit beside it adds."""

import random
import statistics
import tempfile
import threading
import time
from dataclasses import replace

import numpy as np

from benchmarks import learning_data as data
from benchmarks.harness import report
from ensembles import Learning, Pedal
from ensembles.learning.records import Answered, Outcome
from ensembles.learning.store import Store
from ensembles.learning.student import MOST_CHECKS

TURNS = 100
BETWEEN_QUESTIONS = 0.05  # seconds


def speed(arguments):
    from sentence_transformers import SentenceTransformer

    truth, model = data.clinc150(arguments.data), SentenceTransformer(data.MINILM)
    embedder = data.embedder_of(truth, arguments.cache / "clinc150.npy")
    questions, asked = list(truth)[:-2000], iter(list(truth)[-2000:])

    def teacher(messages):
        return truth[messages[-1]["content"]]

    for size in arguments.rows:
        with tempfile.TemporaryDirectory() as folder:
            learn = Learning(folder, embedder=data.MINILM, seed=0)
            with Pedal(None, escalate_to=teacher, min_accuracy=0.8, learn=learn) as pedal:
                pedal.ask(questions[0])
                fill(folder, size, questions, truth, embedder)
                pedal.ask(questions[0])
                pedal.learner.wait()
                compare(pedal, model, asked, size)
                beside_a_fit(pedal, asked, size)


def fill(folder, size, questions, truth, embedder):
    """Rows past the real ones are copies under made-up words, with noise on their vectors. No check is copied."""
    store, rng, noise, vectors = Store(folder), random.Random(0), np.random.default_rng(0), {}
    ((task, _, _),) = store.tasks()
    for number in range(size):
        is_real = number < len(questions)
        question = questions[number] if is_real else rng.choice(questions[:-MOST_CHECKS])
        made_up = " ".join("".join(rng.choices("abcdefghij", k=5)) for _ in question.split())
        text, source = (question, "check") if is_real else (made_up, "escalation")
        row = Answered(text, truth[question], source=source)
        store.record(Outcome(task, 0.8, row=row))
        vector = embedder([question])[0] + noise.normal(0, 0 if is_real else 0.06, 384)
        vectors[row.id] = (vector / np.linalg.norm(vector)).astype("<f4").tobytes()
    store.save_vectors(data.MINILM, vectors)
    store.close()


def compare(pedal, model, asked, size):
    """Processor time, so that other programs on the machine do not count."""
    assert pedal.learner.report()["tasks"][0]["promised"]
    turns = []
    while len(turns) < TURNS:
        question, start = next(asked), time.process_time()
        decision = pedal.ask(question)
        middle = time.process_time()
        model.encode([question], show_progress_bar=False)
        if decision.decided_by == "fitted":
            turns.append((middle - start, time.process_time() - middle))
    pedal.learner.wait()
    report(f"{size:,} rows: a local answer / its embedding", turns, target=2)


def beside_a_fit(pedal, asked, size):
    questions = [next(asked) for _ in range(100)]

    def seconds():
        question = random.choice(questions)
        time.sleep(BETWEEN_QUESTIONS)
        start = time.perf_counter()
        pedal.ask(question)
        return time.perf_counter() - start

    alone = [seconds() for _ in range(50)]
    make_due(pedal.learner.folder)
    start, beside = time.perf_counter(), [seconds()]
    waiting = threading.Thread(target=pedal.learner.wait)
    waiting.start()
    while waiting.is_alive():
        beside.append(seconds())
    print(f"{size:,} rows: the fit took {time.perf_counter() - start:.1f} s")
    for name, times in (("alone", alone), ("beside the fit", beside)):
        figures = statistics.median(times), np.percentile(times, 95), max(times)
        print(f"  {len(times)} questions {name}: median, 95th percentile, longest {np.round(figures, 3)} s", flush=True)


def make_due(folder):
    """The teacher answers one old question again, as often as it takes."""
    store = Store(folder)
    ((task, _, status),), row = store.tasks(), store.rows()[0]
    answers = status.watch.answers
    while not replace(status.watch, answers=answers).is_due(status.fit.answers):
        store.record(Outcome(task, 0.8, row=Answered(row["question"], row["answer"])))
        answers += 1
    store.close()
