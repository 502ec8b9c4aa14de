import pytest
import torch
from transformers import AutoTokenizer, DebertaV2Config, DebertaV2ForSequenceClassification

from ensembles import InvalidInputError
from ensembles.runtime.torch.classifier import PairClassifier, _plain_product
from ensembles.runtime.torch.deberta import Deberta, is_deberta


def tiny(labels=("contradiction", "neutral", "entailment"), **changes):
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "pooler_hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}
    positions = {"relative_attention": True, "position_biased_input": False, "position_buckets": 16}
    attention = {"share_att_key": True, "pos_att_type": ["p2c", "c2p"], "norm_rel_ebd": "layer_norm"}
    settings = sizes | positions | attention | changes
    config = DebertaV2Config(
        vocab_size=2000, num_hidden_layers=2, initializer_range=0.2, id2label=dict(enumerate(labels)), **settings
    )
    return DebertaV2ForSequenceClassification(config).eval()


def saved(model, folder, folders):
    model.save_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(folders[0])
    tokenizer.pad_token = tokenizer.eos_token
    tokenizer.save_pretrained(folder)
    return str(folder), tokenizer


@torch.no_grad()
def test_texts_end_to_end_get_the_logits_that_transformers_gives_each_alone():
    model = tiny()
    texts = [torch.randint(1, 2000, (length,)).tolist() for length in (3, 40, 17, 600)]
    expected = torch.cat([model(torch.tensor([text])).logits for text in texts[:3]])
    assert is_deberta(model.config)
    torch.testing.assert_close(Deberta(model, _plain_product)(texts)[:3], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("changes", [{}, {"share_att_key": False}], ids=["v3", "any other"])
@torch.no_grad()
def test_labels_are_found_by_name(changes, tmp_path, folders):
    model = tiny(**changes)
    name, tokenizer = saved(model, tmp_path, folders)
    expected = model(**tokenizer("the sea is calm", "it is calm", return_tensors="pt")).logits.softmax(1)[0].tolist()
    (found,) = PairClassifier(name).predict([("the sea is calm", "it is calm")])
    assert found == pytest.approx({"entailment": expected[2], "contradiction": expected[0]}, abs=0.06)


def test_a_classifier_of_something_else_is_refused(tmp_path, folders):
    name, _ = saved(tiny(["sad", "calm", "glad"]), tmp_path, folders)
    with pytest.raises(InvalidInputError, match="no entailment model"):
        PairClassifier(name)
