"""Questions with five passages each, from XQuAD, SQuAD 2.0 and HotpotQA. No article is both fitted and reported."""

import itertools
import json
import random
from dataclasses import asdict, dataclass

RETRIEVER = "sentence-transformers/all-MiniLM-L6-v2"
PASSAGES = 5
QUESTIONS = 150
"""Of each set, on each side of the split."""


@dataclass(frozen=True)
class Item:
    source: str
    question: str
    passages: list[str]
    answers: list[str]
    """Empty where the passages hold none."""
    supporting: list[int]
    """The places of the passages that the answer comes from."""


def load(folder, results):
    """The items under "fitted" and "reported", the sets taking turns, so that any first few are balanced."""
    saved = results / "questions.json"
    if not saved.exists():
        sides = {side: list(map(asdict, items)) for side, items in _build(folder).items()}
        saved.write_text(json.dumps(sides))
    return {side: [Item(**item) for item in items] for side, items in json.loads(saved.read_bytes()).items()}


def _build(folder):
    from sentence_transformers import SentenceTransformer

    encoder = SentenceTransformer(RETRIEVER)
    squad = json.loads((folder / "squad2/dev-v2.0.json").read_bytes())["data"]
    xquad = json.loads((folder / "xquad/xquad.en.json").read_bytes())["data"]
    shared = sorted(article["title"] for article in squad)
    others = sorted({article["title"] for article in xquad} - set(shared))
    fitted_titles = {*shared[::2], *others[::2]}
    hotpot = _hotpotqa(folder)
    sides = {}
    for side, is_fitted, two_hop in (("fitted", True, hotpot[:QUESTIONS]), ("reported", False, hotpot[-QUESTIONS:])):
        retrieved = [
            _retrieved(source, [one for one in articles if (one["title"] in fitted_titles) == is_fitted], encoder)
            for source, articles in (("xquad", xquad), ("squad2", squad))
        ]
        sides[side] = list(itertools.chain.from_iterable(zip(*retrieved, two_hop, strict=True)))
    return sides


def _retrieved(source, articles, encoder):
    """Every fourth question has no answer: SQuAD 2.0 wrote it so, or XQuAD's paragraph is kept from the retriever."""
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
    texts = [paragraph["context"].strip() for paragraph in paragraphs]
    asked = [(place, qa) for place, paragraph in enumerate(paragraphs) for qa in paragraph["qas"]]
    random.Random(0).shuffle(asked)
    possible = (pair for pair in asked if not pair[1].get("is_impossible"))
    impossible = (pair for pair in asked if pair[1].get("is_impossible")) if source == "squad2" else possible
    chosen = [next(impossible if number % 4 == 3 else possible) for number in range(QUESTIONS)]
    questions = [qa["question"].strip() for _, qa in chosen]
    similarities = encoder.similarity(encoder.encode(questions), encoder.encode(texts))
    items = []
    for number, (own, qa) in enumerate(chosen):
        answers = list(dict.fromkeys(answer["text"] for answer in qa["answers"]))
        ranked = similarities[number].argsort(descending=True).tolist()
        if source == "xquad" and number % 4 == 3:
            ranked = [place for place in ranked if answers[0] not in texts[place]]
        found = ranked[:PASSAGES]
        supporting = [found.index(own)] if answers and own in found else []
        passages = [texts[place] for place in found]
        items.append(Item(source, questions[number], passages, answers if supporting else [], supporting))
    return items


def _hotpotqa(folder):
    """Each question's two supporting paragraphs and three of its distractors, shuffled."""
    luck, items = random.Random(0), []
    for line in (folder / "hotpotqa/subsampled.jsonl").read_bytes().splitlines():
        record = json.loads(line)
        kept = sorted(record["contexts"], key=lambda context: not context["is_supporting"])[:PASSAGES]
        luck.shuffle(kept)
        passages = [context["paragraph_text"].strip() for context in kept]
        supporting = [place for place, context in enumerate(kept) if context["is_supporting"]]
        answers = record["answers_objects"][0]["spans"]
        items.append(Item("hotpotqa", record["question_text"].strip(), passages, answers, supporting))
    luck.shuffle(items)
    return items
