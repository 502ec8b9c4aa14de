"""Small tasks and scripted models, whose right fit is known."""

import random
import re
import zlib

import numpy as np

TOPICS = {
    "card": "card plastic chip pin",
    "loan": "loan borrow interest repay",
    "app": "app login screen crash",
}


def bag_of_words(texts):
    vectors = np.zeros((len(texts), 512))
    for row, text in enumerate(texts):
        for word in re.findall(r"\w+", text.lower()):
            vectors[row, zlib.crc32(word.encode()) % 512] += 1
    return vectors


def tickets(count=90):
    rng = random.Random(0)
    labels = [list(TOPICS)[n % 3] for n in range(count)]
    return [
        {"question": f"my {' '.join(rng.sample(TOPICS[label].split(), 3))} n{n}", "answer": label}
        for n, label in enumerate(labels)
    ]


def made_up_words(rng, count):
    return ["".join(rng.choices("bdfgklmnprstvzaeiou", k=7)) for _ in range(count)]


def varied(count, labels=tuple(TOPICS), *, noise=0.0, seed=0):
    """Rows that are no copies of each other. A share of `noise` is worded like any label's."""
    rng, rows = random.Random(seed), []
    for n in range(count):
        label = labels[n % len(labels)]
        worded = rng.choice(labels) if rng.random() < noise else label
        rows.append({"question": " ".join([*rng.sample(cues(worded), 3), *made_up_words(rng, 3)]), "answer": label})
    return rows


def cues(label):
    return TOPICS[label].split() if label in TOPICS else made_up_words(random.Random(label), 4)


def doubles(count=150):
    return [{"question": f"Double {n}", "answer": 2 * n} for n in range(count)]


def asked(prompt):
    """The number in the last question, of a member's prompt or of messages."""
    return int(re.findall(r"(?:Double|n)\s?(\d+)", prompt if isinstance(prompt, str) else prompt[-1]["content"])[-1])


def doubler(wrong_if, by=1):
    def model(messages):
        n = asked(messages)
        return str(2 * n + by * wrong_if(n))

    model.__name__ = f"off by {by}"
    return model
