"""The traffic that release 49bc4ea's fit and learning folder were made with. It never changes.

`write` was run under that release.
"""

import json
import random
import shutil
import tempfile
import zlib

import numpy as np

from ensembles import Learning, Pedal
from tests.released.scripted import embed

TOPICS = {
    "card": "card plastic chip pin wallet stolen expired contactless magnetic swipe",
    "loan": "loan borrow interest repay rate mortgage lender debt instalment credit",
    "app": "app login screen crash update phone button freeze install version",
}
ROUTING, BANKING, READING = "Route it.", "Help the customer.", "Read the ticket."
BALANCE = "Anna Berg, your balance is $4,512."
CORRECTED = "How many watts is 5 mW?"


def tickets(count, seed):
    rng, topics = random.Random(seed), [words.split() for words in TOPICS.values()]
    return [f"my {' '.join(rng.sample(topics[number % 3], 4))} n{seed}x{number}" for number in range(count)]


def teacher(messages):
    asked = set(messages[-1]["content"].split())
    return next((topic for topic, words in TOPICS.items() if asked & set(words.split())), BALANCE)


def reader(messages):
    """It is right only when it is shown exemplars."""
    return teacher(messages) if len(messages) > 2 else "card"


def blind(texts):
    return [np.random.RandomState(zlib.crc32(text.encode())).rand(8) for text in texts]


def learning(folder, system, model=None):
    learn = Learning(folder, embedder=blind if model else embed, seed=0)
    return Pedal(model, system=system, escalate_to=teacher, min_accuracy=0.8, learn=learn)


def write(folder):
    def decided(decisions):
        return [[decision.text, decision.confidence] for decision in decisions]

    rows = [{"question": one, "answer": teacher([{"content": one}])} for one in tickets(90, 0)]
    fitted = Pedal(None).fit(rows, embedder=embed)
    fitted.save_config(folder / "classifier.json")
    decisions = {"classifier": decided(fitted.ask_many([*tickets(6, 1), "my card rate", "hello"]))}

    personal = [f"What is My balance {'today ' * number}?" for number in range(20)]
    traffic = [(ROUTING, None, tickets(101, 2)), (BANKING, None, personal + tickets(81, 3))]
    for system, model, questions in [*traffic, (READING, reader, tickets(101, 4))]:
        with learning(folder / "learned", system, model) as pedal:
            for question in questions:
                pedal.ask(question)
            pedal.learner.wait()
            assert pedal.learner.report()["tasks"][0]["promised"]
    with learning(folder / "learned", ROUTING) as pedal:
        pedal.correct(CORRECTED, "0.005")
    with tempfile.TemporaryDirectory() as copy:
        shutil.copytree(folder / "learned", copy, dirs_exist_ok=True)
        with learning(copy, ROUTING) as pedal:
            local = {one: own for one in tickets(60, 1) if (own := pedal.ask(one)).decided_by == "fitted"}
        decisions["student"] = dict(zip(local, decided(local.values()), strict=True))
    (folder / "learned_decisions.json").write_text(json.dumps(decisions, indent=1) + "\n")
