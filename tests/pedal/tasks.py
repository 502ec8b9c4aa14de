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
