"""Recorded replies with their passages and people's labels, and short answers made from SQuAD 2.0."""

import json
import random
from dataclasses import dataclass, field
from pathlib import Path

RAGTRUTH = {"questions": "qa", "summaries": "summary", "from JSON": "data2txt"}
DEVELOPMENT = 12
"""The sources of each RAGTruth set on which the entailment model was chosen. They are never reported on."""


@dataclass
class Reply:
    source: str
    question: str
    passages: list[str]
    text: str
    is_bad: bool
    bad_spans: list[list[int]] = field(default_factory=list)
    judged_spans: list[list[int]] | None = None
    """Where only some sentences were judged, those."""

    def label(self, span):
        """Whether a sentence is unsupported, or None if nobody judged it."""

        def touches(spans):
            return any(start < span[1] and span[0] < end for start, end in spans)

        return touches(self.bad_spans) if self.judged_spans is None or touches(self.judged_spans) else None


def rows(path):
    return [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()]


def ragtruth(folder, name, *, development=False):
    """In a random order, so that the first few hundred are a fair sample."""
    found = rows(folder / f"ragtruth/{RAGTRUTH[name]}.jsonl")
    sources = sorted({row["source_id"] for row in found})
    kept = set(random.Random(0).sample(sources, DEVELOPMENT))
    return _shuffled(_marked(row, row["source_id"]) for row in found if (row["source_id"] in kept) == development)


def german(folder):
    return _shuffled(_marked(row, row["id"]) for row in rows(folder / "memerag/de.jsonl"))


def mtrag(folder):
    """A reply is bad if the median of its grades for faithfulness is below the top one."""
    return _shuffled(
        Reply(row["id"], row["question"], row["passages"], row["reply"], sorted(votes)[len(votes) // 2] < 4, [], [])
        for row in rows(folder / "mtrag/replies.jsonl")
        if (votes := row["faithfulness_votes"])
    )


def expertqa(folder):
    def reply(row):
        judged = [[one["start"], one["end"]] for one in row["sentences"] if one["unsupported"] is not None]
        bad = [[one["start"], one["end"]] for one in row["sentences"] if one["unsupported"]]
        return Reply(row["id"], row["question"], row["passages"], row["reply"], bool(row["label"]), bad, judged)

    return _shuffled(map(reply, rows(folder / "expertqa/replies.jsonl")))


def phrases(folder, *, development=False):
    """Right answers, answers to another question on the paragraph or the article, and answers where there is none."""
    articles = json.loads((folder / "squad2/dev-v2.0.json").read_text("utf-8"))["data"]
    draw, found = random.Random(0), []
    for article in articles[:3] if development else articles[3:]:
        everywhere = [answer for paragraph in article["paragraphs"] for answer in _answers(paragraph)]
        for paragraph in article["paragraphs"]:
            for asked in paragraph["qas"]:
                right = [answer["text"] for answer in asked["answers"]]
                wrong = [one["text"] for one in asked.get("plausible_answers", ())]
                if right:
                    others = draw.choice([_answers(paragraph), everywhere])
                    wrong = [one for one in others if not any(one in text or text in one for text in right)]
                is_bad = not right or draw.random() < 0.25
                if (wrong or not is_bad) and (right or draw.random() < 0.15):
                    text = draw.choice(wrong if is_bad else right)
                    spans = [[0, len(text)]] * is_bad
                    found.append(
                        Reply(article["title"], asked["question"], [paragraph["context"]], text, is_bad, spans)
                    )
    return _shuffled(found)


def _answers(paragraph):
    return [asked["answers"][0]["text"] for asked in paragraph["qas"] if asked["answers"]]


def _marked(row, source):
    return Reply(source, row["question"] or "", row["passages"], row["reply"], row["label"], row["unsupported"])


def _shuffled(replies):
    replies = list(replies)
    random.Random(0).shuffle(replies)
    return replies
