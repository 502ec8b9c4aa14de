"""Sentences that people found supported, each with one number, name or negation changed."""

import random
import re

import sentencex

NAMES = ("Lindqvist", "Okafor", "Marseille", "Tanaka", "Brisbane", "Novak", "Castellano", "Denver", "Petrov", "Halifax")
_NUMBER = re.compile(r"(?<![\w.,:/-])\d+(?![\w:/-]|[.,]\d)")
_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]{3,}\b")
_NEGATION = re.compile(r"(?<=\b(?:is|do) )not |(?<=\b(?:are|was|did|has) )not |(?<=\b(?:does|were|will|have) )not ")
_VERB = re.compile(r"\b(?:is|are|was|were|can|will|should|must) ")
_ABOUT_PASSAGES = re.compile(r"passage|context|unable to|:\s*$|\?|^step|\bhope\b|let me", re.IGNORECASE)


def sentence_spans(text):
    """Without the product's own splitter, so that a sentence that it overlooks still counts."""
    for line in re.finditer(r"(?m)^\W*(?:\d+[.)] )?(.+)$", text):
        for found in sentencex.get_sentence_boundaries("en", line[1]):
            if re.search(r"[^\W\d]{2}", found["text"]):
                start = line.start(1) + found["start_index"]
                yield start, start + len(found["text"].rstrip())


def number(sentence, passages, draw):
    if found := list(_NUMBER.finditer(sentence)):
        one = draw.choice(found)
        value = int(one[0])
        return _replaced(sentence, one, str(value + draw.randint(1, max(3, min(value // 2, 30)))))
    return None


def name(sentence, passages, draw):
    """Half of the new names are from elsewhere in the passages, where words alone cannot tell."""
    if found := [one for one in _NAME.finditer(sentence) if one[0].lower() not in passages]:
        near = sorted({one for one in _NAME.findall(passages) if one not in sentence and one.lower() not in passages})
        return _replaced(sentence, draw.choice(found), draw.choice(near if near and draw.random() < 0.5 else NAMES))
    return None


def negation(sentence, passages, draw):
    if found := _NEGATION.search(sentence):
        return _replaced(sentence, found, "")
    if (found := _VERB.search(sentence)) and not re.search(r"\b(?:not|no|never)\b|n't", sentence):
        return _replaced(sentence, found, f"{found[0]}not ")
    return None


def changed(replies, change, count):
    """Each is a reply, one of its sentences, and that sentence after the change."""
    draw, found = random.Random(0), []
    for reply in replies:
        said = [reply.text[slice(*span)] for span in sentence_spans(reply.text) if not reply.label(span)]
        said = [one for one in said if len(one.split()) > 5 and not _ABOUT_PASSAGES.search(one)]
        pairs = [(one, new) for one in said if (new := change(one, " ".join(reply.passages), draw))]
        found += [(reply, *draw.choice(pairs))] if pairs else []
    return found[:count]


def _replaced(sentence, found, text):
    return sentence[: found.start()] + text + sentence[found.end() :]
