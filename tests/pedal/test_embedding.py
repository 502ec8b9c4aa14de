"""What is embedded, and by which model."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from ensembles import Pedal
from ensembles.backends import embedding
from ensembles.backends.calls import Call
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
    world = SimpleNamespace(pieces=1, blind=None, loaded=[], longest=0, count=0)

    class Encoder:
        max_seq_length = 10

        def __init__(self, name, pooling):
            self.name, self.model, self.lock = name, self, Lock()
            world.loaded.append(name)

        def tokenizer(self, words, add_special_tokens):
            return {"input_ids": [[0] * world.pieces] * len(words)}

        def encode(self, texts, **_):
            world.longest = max(world.longest, *map(len, texts))
            world.count += len(texts)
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


def test_the_default_models_run_as_transformers_runs_them(tmp_path):
    from ensembles.backends.minilm import MiniLM

    save_encoder(tmp_path)
    texts = ["my chip", "borrow rate repay " * 9, "", "borrow " * 300]
    theirs = embedding._sentence_transformer(str(tmp_path), "mean")
    assert MiniLM(tmp_path, 256).encode(texts) == pytest.approx(theirs.encode(texts), abs=1e-5)


def test_a_file_spares_embedding_its_rows_again_unless_they_or_the_model_changed(encoders, tmp_path):
    def embedded_on_opening(name):
        embedding._encoders.clear()
        encoders.count = 0
        return Pedal.from_config(tmp_path / name).ask("loan borrow").confidence, encoders.count

    fitted = Pedal(None).fit(varied(45))
    fitted.save_config(tmp_path / "a.json")
    Pedal.from_config(tmp_path / "a.json").save_config(tmp_path / "again.json")
    expected = pytest.approx(fitted.ask("loan borrow").confidence), 2  # one row, to check the model, and the question
    assert [embedded_on_opening("a.json"), embedded_on_opening("again.json")] == [expected] * 2

    edited = (tmp_path / "a.json").read_text().replace(fitted.labelled[5].question, "my own words")
    (tmp_path / "edited.json").write_text(edited)
    assert embedded_on_opening("edited.json")[1] == 46
    encoders.blind = ENGLISH
    assert embedded_on_opening("a.json")[1] == 47


@pytest.mark.parametrize("subject", ["question", "subject"])
def test_every_variable_that_varies_is_read_however_long(subject, tmp_path):
    seen = []

    def narrow(texts):
        seen.extend(texts)
        return bag_of_words([text[:600] for text in texts])

    def ticket(number, words):
        return {subject: f"hello there {number} " * 60, "body": f"{words} " * 30, "policy": "Always be kind."}

    rows = [{**ticket(n, row["question"]), "answer": row["answer"]} for n, row in enumerate(varied(90))]
    Pedal(None, prompt=f"{{policy}} {{{subject}}} {{body}}").fit(rows, embedder=narrow).save_config(tmp_path / "a.json")
    opened = Pedal.from_config(tmp_path / "a.json", embedder=narrow)
    assert opened.report["fitted"]["score"] == 1
    assert opened.ask(**ticket(7, "loan borrow repay")).text == "loan"
    assert not any("kind" in text for text in seen)


def test_an_older_fit_goes_on_leaving_out_a_long_variable(tmp_path):
    rows = [{**row, "body": f"long {n} " * 30} for n, row in enumerate(varied(45))]
    Pedal(None, prompt="{question} {body}").fit(rows, embedder=bag_of_words).save_config(tmp_path / "a.json")
    content = json.loads((tmp_path / "a.json").read_text())
    content["version"], content["fit"]["embedding"]["of"] = 2, "question"
    (tmp_path / "a.json").write_text(json.dumps(content))
    seen = []
    opened = Pedal.from_config(tmp_path / "a.json", embedder=lambda texts: seen.extend(texts) or bag_of_words(texts))
    opened.update([{**rows[0], "question": "new"}]).ask("loan", body="long " * 30)
    assert set(seen) == {"loan", "new", *(row["question"] for row in rows)}


def test_a_fit_reports_progress_while_it_reads_groups_and_embeds():
    heard = []
    Pedal(None).fit(varied(1200), embedder=bag_of_words, max_tried=20, progress=lambda *step: heard.append(step))
    assert heard[0] == ("Reading rows", 0, 1200)
    assert {("Finding duplicates", 1000, 1200), ("Embedding rows", 256, 1200)} <= set(heard)


def test_a_static_model_has_no_window_and_embeds_all_the_same(tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel({"?": 0, "weather": 1, "refund": 2}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    static = StaticEmbedding(tokenizer, embedding_weights=np.eye(3, dtype="float32"))
    SentenceTransformer(modules=[static]).save(str(tmp_path), create_model_card=False)
    (embedded,) = Embedder(str(tmp_path)).ask([Call("refund")], None)
    assert embedded.numbers.tolist() == [0, 0, 1]
