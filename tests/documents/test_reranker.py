"""The cross-encoder's window."""

import torch
from transformers import BertConfig, BertForSequenceClassification, BertTokenizer

from ensembles.backends.reranker import Reranker

PREDICT = Reranker._predict  # the other tests have a stand-in
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "who", "built", "it", "voss", "ferry", "leaves"]


def test_the_end_of_a_long_passage_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(Reranker, "_predict", PREDICT)
    torch.manual_seed(0)
    BertTokenizer(vocab={word: n for n, word in enumerate(WORDS)}, model_max_length=64).save_pretrained(tmp_path)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = BertConfig(vocab_size=len(WORDS), num_labels=1, initializer_range=0.5, **sizes)
    BertForSequenceClassification(config).save_pretrained(tmp_path)
    reranker, cut = Reranker(str(tmp_path)), Reranker(str(tmp_path), reads_all=False)
    words = WORDS[5:]
    scores = dict(zip(words, reranker.score("who built it", [f"{word} " * 58 for word in words]), strict=True))
    worst, best = min(scores, key=scores.get), max(scores, key=scores.get)
    texts = [f"{worst} " * 400, f"{worst} " * 270 + f"{best} " * 130]
    without, late = reranker.score("who built it", texts)
    assert late > max(without, scores[best])
    assert len(set(cut.score("who built it", texts))) == 1
