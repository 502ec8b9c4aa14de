"""A stand-in for the entailment model, which reads words, numbers and "not"."""

import re

NEGATIONS = {"not", "no", "never", "cannot", "nicht"}


def by_words(pairs):
    return [_judge(set(_words(evidence)), evidence, set(_words(claim))) for evidence, claim in pairs]


def _judge(known, evidence, said):
    closest = set(max(map(_words, re.split(r"(?<=[.!?])\s", evidence)), key=lambda words: len(said & set(words))))
    content = {word for word in said - NEGATIONS if len(word) > 3 or word.isdigit()} - {
        "what",
        "when",
        "wher",
        "whic",
        "does",
        "many",
        "much",
    }
    held = len(content & known) / len(content) if content else 0.5
    if held > 0.7 and bool(said & NEGATIONS) != bool(closest & NEGATIONS):
        return {"entailment": 0.01, "contradiction": 0.98}
    return {"entailment": 0.98 if held >= 0.6 else 0.02, "contradiction": 0.01}


def _words(text):
    return [word if word in NEGATIONS or word.isdigit() else word[:4] for word in re.findall(r"\w+", text.casefold())]
