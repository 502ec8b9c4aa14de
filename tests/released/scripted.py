"""The rows and models that the stored fits were made on. Like those files, they never change."""

import re
import zlib

import numpy as np

from ensembles.members import FakeMember

TOPICS = {"card": ["chip", "pin", "plastic"], "loan": ["borrow", "rate", "repay"], "app": ["crash", "login", "screen"]}
LABELS = list(TOPICS)
CITIES = ["Oslo", "Lima", "Accra", "Hanoi", "Quito"]
TRIP = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "nights": {"type": "integer"}},
    "required": ["city", "nights"],
    "additionalProperties": False,
}


def ticket(n):
    label = LABELS[n % 3]
    words = TOPICS[label][n // 3 % 3] if n % 4 else "thing"
    return {"question": f"my {words} #{n}", "answer": label}


def trip(n):
    return {"question": f"Book {CITIES[n % 5]} #{n}", "answer": {"city": CITIES[n % 5], "nights": n}}


def double(n):
    return {"question": f"Double #{n}", "answer": 2 * n}


def embed(texts):
    vectors = np.zeros((len(texts), 64))
    for row, text in enumerate(texts):
        for word in re.findall(r"\w+", text):
            vectors[row, zlib.crc32(word.encode()) % 64] += 1
    return vectors


def _reply(prompt, parity):
    """Sure and right on every other number, and narrowly wrong on the rest."""
    question, number = re.findall(r"(my|Book|Double) [\w ]*#(\d+)", prompt)[-1]
    n = int(number)
    knows = n % 2 == parity
    if question == "Book":  # each knows one field
        city, nights = (CITIES[n % 5], n + 1) if parity else ("Nowhere", n)
        return f'{{"city": "{city}", "nights": {nights}}}'
    right, wrong = (LABELS[n % 3], LABELS[(n + 1) % 3]) if question == "my" else (str(2 * n), str(2 * n + 1))
    return {right: 0.95, wrong: 0.05} if knows else {right: 0.4, wrong: 0.6}


class Named(FakeMember):
    """Is saved as the hub model of its name."""

    def config(self):
        return {"kind": "huggingface", "model": self.name}


def models():
    return [
        Named(lambda prompt: _reply(prompt, 0), name="org/a", tokens=LABELS),
        Named(lambda prompt: _reply(prompt, 1), name="org/b", tokens=LABELS),
    ]


def polite(messages):
    return "ok"
