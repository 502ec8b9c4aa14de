"""A ferry timetable, a model that reads it, and a reranker, for the tests of passages."""

import re

from ensembles.text.words import share, words

SILENCE = "The text does not say."


def by_shared_words(question, texts):
    """Log-odds from -10 to 5, of which only a passage with all the question's numbers gets more than -5."""
    numbers = frozenset(re.findall(r"\d+", question)) or words(question)
    return [15 * share(numbers, words(text)) ** 2 - 10 for text in texts]


def timetable(*ferries):
    return [f"The café opens at dawn. Ferry {ferry} leaves from pier {ferry + 100}." for ferry in ferries]


def where(ferry):
    return f"Where does ferry {ferry} leave from?"


def last_turn(prompt):
    """Of a function's messages or of a fake member's text."""
    return prompt if isinstance(prompt, str) else prompt[-1]["content"]


def careful(prompt):
    """Answers only about the ferry that was asked for."""
    text = prompt if isinstance(prompt, str) else "\n".join(turn["content"] or "" for turn in prompt)
    ferry = re.findall(r"Where does ferry (\d+)", text)[-1]
    found = re.search(rf"Ferry {ferry} leaves from (pier \d+)", text)
    return found[1] if found else SILENCE


def distracted(prompt):
    """Right on one passage. Among several, it takes the last pier that it has read."""
    piers = re.findall(r"leaves from (pier \d+)", last_turn(prompt))
    return piers[-1] if len(piers) > 1 else careful(prompt)


class Counted:
    def __init__(self, model):
        self.model, self.asked, self.messages = model, [], []

    def __call__(self, messages):
        self.asked.append(messages[-1]["content"])
        self.messages.append(list(messages))
        return self.model(messages)
