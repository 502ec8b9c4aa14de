"""`Pedal(None)`, which runs no language model: its accuracy, whether `min_accuracy` holds, and how long a fit takes.

python -m benchmarks.classifier {banking77,xsid,goemotions,promise,scaling} DATA

DATA holds banking77/train.csv, xsid/de.{valid,test}.conll and goemotions/{dev.tsv,labels.txt}.
"""

import argparse
import csv
import random
import re
import time
import warnings
import zlib
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import numpy as np
from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer

from ensembles import InvalidInputError, Pedal
from ensembles.backends.embedding import ENGLISH, MULTILINGUAL
from ensembles.scoring import intervals
from ensembles.scoring.labels import label_set

PENALTIES = [1, 10, 100]
FITS, FRESH = 100, 1000


def encode(name, rows):
    return SentenceTransformer(name).encode([row["question"] for row in rows], normalize_embeddings=True)


def banking_rows(folder):
    with (folder / "banking77/train.csv").open(newline="", encoding="utf-8") as file:
        rows = [{"question": " ".join(one["text"].split()), "answer": one["category"]} for one in csv.DictReader(file)]
    return list({row["question"].casefold(): row for row in rows}.values())


def compare(labelled, fresh, embedder):
    """With the default embedder, against logistic regression whose penalty is chosen by cross-validation."""
    pedal = Pedal(None).fit(labelled)
    ours = [
        one.text == row["answer"]
        for one, row in zip(pedal.ask_many([r["question"] for r in fresh]), fresh, strict=True)
    ]
    rival = GridSearchCV(LogisticRegression(max_iter=1000), {"C": PENALTIES}, cv=3)
    rival.fit(encode(embedder, labelled), [row["answer"] for row in labelled])
    theirs = (rival.predict(encode(embedder, fresh)) == [row["answer"] for row in fresh]).tolist()
    print(f"{len(labelled)} rows, {len(fresh)} fresh, by {pedal.fitted.panel.labelled.embedder.name}")
    print(f"Pedal {intervals.accuracy(ours).show()}, logistic regression {100 * fmean(theirs):.1f}")
    print(
        f"difference {intervals.difference(ours, theirs).show('+')}, report {100 * pedal.report['fitted']['score']:.1f}"
    )


def banking77(folder):
    """25 rows of each label, and 2,000 of the others."""
    rows, by_label = banking_rows(folder), defaultdict(list)
    random.Random(0).shuffle(rows)
    for row in rows:
        by_label[row["answer"]].append(row)
    others = [row for own in by_label.values() for row in own[25:]]
    compare([row for own in by_label.values() for row in own[:25]], random.Random(0).sample(others, 2000), ENGLISH)


def xsid(folder):
    def read(part):
        found = re.findall(r"# text = (.*)\n# intent = (.*)", (folder / f"xsid/de.{part}.conll").read_text("utf-8"))
        return [{"question": text, "answer": intent} for text, intent in found]

    compare(read("valid"), read("test"), MULTILINGUAL)


def goemotions(folder):
    names = (folder / "goemotions/labels.txt").read_text().split()
    lines = [line.split("\t") for line in (folder / "goemotions/dev.tsv").read_text("utf-8").splitlines()]
    rows = [{"question": text, "answer": [names[int(n)] for n in labels.split(",")]} for text, labels, _ in lines]
    random.Random(0).shuffle(rows)
    labelled, fresh, sets = rows[:3000], rows[3000:4500], MultiLabelBinarizer(classes=names).fit([])
    decisions = Pedal(None).fit(labelled, "set").ask_many([row["question"] for row in fresh])
    rival = GridSearchCV(
        OneVsRestClassifier(LogisticRegression()), {"estimator__C": PENALTIES}, cv=3, scoring="f1_micro"
    )
    rival.fit(encode(ENGLISH, labelled), sets.transform([row["answer"] for row in labelled]))
    odds = rival.predict_proba(encode(ENGLISH, fresh))
    found = {
        "Pedal": sets.transform([label_set(decision.text) for decision in decisions]),
        "one against the rest": odds > 0.5,
        "the same, with at least one label": (odds > 0.5) | (odds == odds.max(axis=1, keepdims=True)),
    }
    for name, predicted in found.items():
        truth = sets.transform([row["answer"] for row in fresh])
        print(f"{name}: micro-F1 {100 * f1_score(truth, predicted, average='micro'):.1f}")


def promise(folder):
    """Each seed draws 2,000 rows to fit and 1,000 fresh ones. The vectors are computed once."""
    rows = banking_rows(folder)
    vectors = dict(zip((row["question"] for row in rows), encode(ENGLISH, rows), strict=True))
    outcomes = defaultdict(list)
    for seed in range(FITS):
        drawn = random.Random(seed).sample(rows, 2000 + FRESH)
        fitted = Pedal(None, seed=seed).fit(drawn[:2000], embedder=lambda texts: [vectors[text] for text in texts])
        decisions = fitted.ask_many([row["question"] for row in drawn[2000:]])
        for target in (0.9, 0.95):
            try:
                threshold = fitted.fitted.threshold(target)
            except InvalidInputError:
                threshold = np.inf
            pairs = zip(decisions, drawn[2000:], strict=True)
            outcomes[target].append(
                [d.text == row["answer"] for d, row in pairs if d.calibrated and d.confidence >= threshold]
            )
    for target, fits in outcomes.items():
        offered = list(filter(None, fits))
        missed, answered = sum(fmean(one) < target for one in offered), fmean(map(len, fits)) / FRESH
        print(f"target {target}: offered by {len(offered)} of {FITS} fits, and missed by {missed}")
        print(f"  answered {100 * answered:.1f}%, of which right {100 * fmean(map(fmean, offered)):.1f}%")


def scaling(folder):
    """Processor time of a fit on made-up rows, with an embedder that costs next to nothing."""

    def embed(texts):
        return [
            np.bincount([zlib.crc32(w.encode()) % 384 for w in text.split()], minlength=384).astype("f")
            for text in texts
        ]

    rng, seconds = random.Random(0), {}
    words = ["".join(rng.choices("abcdefghij", k=6)) for _ in range(5000)]
    for count in (100, 5000, 10_000, 20_000, 40_000):  # the first pays for the imports
        labels = rng.choices(range(50), k=count)
        texts = (" ".join(rng.sample(words[8 * n : 8 * n + 8], 3) + rng.sample(words, 6)) for n in labels)
        rows, start = (
            [{"question": text, "answer": f"team {n}"} for text, n in zip(texts, labels, strict=True)],
            time.process_time(),
        )
        Pedal(lambda _: "team 0").fit(rows, embedder=embed)
        seconds[count] = time.process_time() - start
    print({count: f"{own:.1f} s, {own / seconds[5000]:.1f} x" for count, own in seconds.items() if count >= 5000})


def main():
    commands = {command.__name__: command for command in (banking77, xsid, goemotions, promise, scaling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("data", type=Path)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    commands[arguments.command](arguments.data)


if __name__ == "__main__":
    main()
