"""What is embedded, and by which model."""

from types import SimpleNamespace

import numpy as np
import pytest

from ensembles import Pedal
from ensembles.backends import embedding
from ensembles.backends.embedding import ENGLISH, MULTILINGUAL, Embedder
from ensembles.runtime.forks import Lock
from tests.pedal.tasks import bag_of_words, varied
from tests.released.stored_3ea5b58 import save_encoder


def test_a_named_model_embeds_as_sentence_transformers_does(tmp_path):
    from sentence_transformers import SentenceTransformer

    save_encoder(tmp_path)
    texts, run = ["my chip", "borrow rate repay " * 9], Pedal(str).run
    theirs = SentenceTransformer(str(tmp_path)).encode(texts, normalize_embeddings=True)
    assert run(Embedder(str(tmp_path)).embed(texts)) == pytest.approx(theirs, abs=1e-5)
    assert run(Embedder(str(tmp_path), "mean").embed(texts)) != pytest.approx(theirs, abs=1e-2)


@pytest.fixture
def encoders(monkeypatch):
    """Stand-ins for the two default models. `pieces` is what a word costs, and `blind` names one that sees nothing."""
    world = SimpleNamespace(pieces=1, blind=None, loaded=[], longest=0)

    class Encoder:
        max_seq_length = 10

        def __init__(self, name, pooling):
            self.name, self.model, self.lock = name, self, Lock()
            world.loaded.append(name)

        def tokenizer(self, words, add_special_tokens):
            return {"input_ids": [[0] * world.pieces] * len(words)}

        def encode(self, texts, **_):
            world.longest = max(world.longest, *map(len, texts))
            return np.ones((len(texts), 512)) if self.name == world.blind else bag_of_words(texts)

    monkeypatch.setattr(embedding, "_Encoder", Encoder)
    monkeypatch.setattr(embedding, "_encoders", {})
    return world


@pytest.mark.parametrize(
    ("named", "pieces", "blind", "loaded", "kept"),
    [
        ("auto", 1, ENGLISH, [ENGLISH], ENGLISH),
        ("auto", 3, ENGLISH, [ENGLISH, MULTILINGUAL], MULTILINGUAL),
        ("auto", 3, MULTILINGUAL, [ENGLISH, MULTILINGUAL], ENGLISH),
        (ENGLISH, 3, ENGLISH, [ENGLISH], ENGLISH),
    ],
)
def test_the_multilingual_model_is_tried_only_for_other_languages(encoders, named, pieces, blind, loaded, kept):
    encoders.pieces, encoders.blind = pieces, blind
    fitted = Pedal(None).fit(varied(45), embedder=named).fitted
    assert (encoders.loaded, fitted.panel.labelled.embedder.name) == (loaded, kept)


def test_an_enormous_question_is_cut_before_it_is_tokenized(encoders):
    decision = Pedal(None).fit(varied(45)).ask("loan borrow repay " * 200_000)
    assert (decision.text, encoders.longest) == ("loan", 320)


@pytest.mark.parametrize(
    ("prompt", "variables", "expected"),
    [
        ("Rules. {context}\n{question}", {"question": "Why?", "context": "long " * 50}, "Why?"),
        ("{subject}: {question}", {"question": "Why?", "subject": "Bill"}, "Why?\nBill"),
        ("{context}\n{text}", {"text": "Why?", "context": "long " * 50}, "Why?\n" + "long " * 50),
        ("{question}", {"question": "Why?"}, "Why?"),
        (None, {"question": "Why?"}, "Why?"),
    ],
)
def test_the_embedder_sees_the_question_first_and_no_template(prompt, variables, expected):
    assert Pedal(str, prompt=prompt).layout.question(None, variables, {}).query == expected


def test_a_text_that_cannot_be_embedded_fails_alone():
    def embed(texts):
        return bag_of_words([text.encode().decode() for text in texts])

    pedal = Pedal(None).fit(varied(45), embedder=embed)
    *good, bad = pedal.ask_many(["loan borrow repay"] * 4 + ["\ud83d"], return_exceptions=True)
    assert ([decision.text for decision in good], type(bad)) == (["loan"] * 4, UnicodeEncodeError)


def test_rows_without_a_word_need_no_second_model(encoders):
    Pedal(None).fit([{"question": f"{n} + {n}", "answer": "ab"[n % 2]} for n in range(40)])
    assert encoders.loaded == [ENGLISH]
