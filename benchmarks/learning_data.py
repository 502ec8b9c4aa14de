"""The questions that learning is measured on, read from their publishers' files, and their vectors."""

import csv
import json
import random

import numpy as np

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
POOL = 10_000


def banking77(folder):
    with (folder / "banking77/train.csv").open(newline="", encoding="utf-8") as file:
        return pool((record["text"], record["category"]) for record in csv.DictReader(file))


def clinc150(folder):
    """Its out-of-scope rows are one label, `oos`, at their natural 5%."""
    parts = json.loads((folder / "clinc150/data_full.json").read_bytes())
    return pool(pair for part in parts.values() for pair in part)


def pool(pairs):
    """The label of each of `POOL` distinct questions, which are drawn by seed 0."""
    distinct = list({" ".join(question.split()): label for question, label in pairs}.items())
    random.Random(0).shuffle(distinct)
    return dict(distinct[:POOL])


def embedder_of(questions, path):
    """A function that looks up MiniLM's vectors. They are kept at `path`, so that a question is embedded once."""
    if not path.exists():
        from sentence_transformers import SentenceTransformer

        np.save(path, SentenceTransformer(MINILM).encode(list(questions), normalize_embeddings=True))
    vectors = dict(zip(questions, np.load(path), strict=True))
    return lambda texts: [vectors[text] for text in texts]


DATA_SETS = {"banking77": banking77, "clinc150": clinc150}


TEACHER = "ibm-granite/granite-4.0-350m"
INTENTS = ["balance", "book_flight", "play_music", "recipe", "translate", "weather"]
ROUTING = {"system": f"Name the intent of the message: {', '.join(INTENTS)}.", "json_schema": {"enum": INTENTS}}


def six_intents(folder):
    parts = json.loads((folder / "clinc150/data_full.json").read_bytes())
    return pool(pair for part in parts.values() for pair in part if pair[1] in INTENTS)


def replies_of_teacher(questions, path):
    """A real model's answer to each question. Each is saved at `path` as it comes, so that a run can be resumed."""
    from ensembles import PToco
    from ensembles.members import HuggingFaceMember

    path.touch()
    replies = dict(map(json.loads, path.read_text().splitlines()))
    missing = [question for question in questions if question not in replies]
    system = {"role": "system", "content": ROUTING["system"]}
    with PToco([HuggingFaceMember(TEACHER, quantization="int8")]) as model, path.open("a") as file:
        for start in range(0, len(missing), 16):
            batch = missing[start : start + 16]
            prompts = [[system, {"role": "user", "content": question}] for question in batch]
            answered = model.generate_many(prompts, json_schema=ROUTING["json_schema"], max_tokens=16)
            for question, reply in zip(batch, answered, strict=True):
                replies[question] = json.loads(reply.text)
                print(json.dumps([question, replies[question]]), file=file, flush=True)
    return replies
