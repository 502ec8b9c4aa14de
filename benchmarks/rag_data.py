"""Questions with their passages, from XQuAD, SQuAD 2.0, HotpotQA and a web search."""

import itertools
import json
import random
from dataclasses import asdict, dataclass

RETRIEVER = "sentence-transformers/all-MiniLM-L6-v2"
PASSAGES = 5
QUESTIONS = 150
"""Of each set, at most."""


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
    """The sets take turns, so that any first few items are balanced."""
    saved = results / "items.json"
    if not saved.exists():
        saved.write_text(json.dumps(list(map(asdict, _build(folder)))))
    return [Item(**item) for item in json.loads(saved.read_bytes())]


def _build(folder):
    from sentence_transformers import SentenceTransformer

    encoder = SentenceTransformer(RETRIEVER)
    squad = json.loads((folder / "squad2/dev-v2.0.json").read_bytes())["data"]
    xquad = json.loads((folder / "xquad/xquad.en.json").read_bytes())["data"]
    shared = sorted(article["title"] for article in squad)
    others = sorted({article["title"] for article in xquad} - set(shared))
    titles = {*shared[1::2], *others[1::2]}  # half of the articles are enough, and take half as long to embed
    sets = [
        _retrieved(source, [one for one in articles if one["title"] in titles], encoder)
        for source, articles in (("xquad", xquad), ("squad2", squad))
    ]
    turns = itertools.zip_longest(*sets, _hotpotqa(folder)[-QUESTIONS:], _snippets(folder))
    return [item for turn in turns for item in turn if item]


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


def _snippets(folder):
    items = []
    for record in map(json.loads, (folder / "search/snippets.jsonl").read_bytes().splitlines()):
        gold = [place for place, is_gold in enumerate(record["gold"]) if is_gold]
        items.append(Item("snippets", record["question"], record["passages"], record["answers"] if gold else [], gold))
    return items
