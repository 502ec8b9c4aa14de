"""Questions whose right answers are known, and a teacher that gives them."""

import random

from ensembles import Learning, Pedal
from tests.pedal.tasks import bag_of_words

TOPICS = {
    "card": "card plastic chip pin wallet stolen expired contactless magnetic swipe",
    "loan": "loan borrow interest repay rate mortgage lender debt instalment credit",
    "app": "app login screen crash update phone button freeze install version",
    "fees": "fees charge cost price commission surcharge expensive tariff levy toll",
}


def questions(count, seed=0, topics=("card", "loan", "app")):
    rng = random.Random(seed)
    chosen = [TOPICS[topics[number % len(topics)]].split() for number in range(count)]
    return [f"my {' '.join(rng.sample(words, 4))} n{seed}x{number}" for number, words in enumerate(chosen)]


def topic_of(question):
    return next(topic for topic, words in TOPICS.items() if set(words.split()) & set(question.split()))


class Teacher:
    """Every one looks the same to a folder, whatever it answers."""

    def __init__(self, answer=topic_of):
        self.answer, self.seen = answer, []

    def __call__(self, messages):
        self.seen.append(messages)
        return self.answer(messages[-1]["content"])


def learning(folder, teacher, models=None, min_accuracy=0.9, check_share=0.1, log=None, **options):
    """`log` gets every text that is embedded."""
    embedded = [] if log is None else log

    def embedder(texts):
        embedded.extend(texts)
        return bag_of_words(texts)

    learn = Learning(folder, embedder=embedder, check_share=check_share, seed=0)
    return Pedal(models, escalate_to=teacher, min_accuracy=min_accuracy, learn=learn, **options)


def ask_all(pedal, asked):
    """Each fit ends before the next question, so that every run is the same."""
    decisions = []
    for question in asked:
        decisions.append(pedal.ask(question))
        pedal.learner.wait()
    return decisions
