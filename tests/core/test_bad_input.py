import json

import pytest
from tokenizers import Tokenizer, models
from transformers import BertConfig, PreTrainedTokenizerFast, T5Config

from ensembles import ContextOverflowError, InvalidInputError, PToco
from ensembles.members import FakeMember, HuggingFaceMember
from tests.support.tiny import save_tiny, tiny_model, tiny_tokenizer


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": []}, "at least one model"),
        ({"models": "gpt2"}, "is a list"),
        ({"models": [3]}, "got int"),
        ({"weights": [1]}, "Give 2 weights"),
        ({"weights": [0, 0]}, "not all 0"),
        ({"weights": [1, -1]}, "weights"),
        ({"weights": [1, float("nan")]}, "weights"),
        ({"top_k": 0}, "top_k"),
        ({"threshold": 1.5}, "threshold"),
        ({"softmax_temperature": 0}, "softmax_temperature"),
        ({"topk": 3}, "Did you mean 'top_k'"),
        ({"rule": "byte_mean", "top_k": 3}, "would ignore"),
    ],
)
def test_bad_ensemble(options, message):
    with pytest.raises(InvalidInputError, match=message):
        PToco(**{"models": [FakeMember("a"), FakeMember("a")], **options})


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ("", {}, "empty"),
        (" \n", {}, "empty"),
        ([], {}, "empty"),
        (None, {}, "got NoneType"),
        ("\ud800", {}, "not valid Unicode"),
        (["a", "b"], {}, "generate_many"),
        ([{"role": "usr", "content": "a"}], {}, "Did you mean 'user'"),
        ([{"role": "user", "content": [{"type": "image_url"}]}], {}, "text only.*image_url"),
        ([{"role": "user", "content": [{"type": "input_audio"}]}], {}, "text only.*audio"),
        ([{"role": "user", "content": "a"}], {"raw": True}, "neither messages"),
        ([{"role": "user", "content": [{"type": "text"}]}], {}, "needs a string"),
        ([{"role": "assistant", "tool_calls": 5}], {}, "is a list"),
        ("Q", {"max_token": 3}, "Did you mean 'max_tokens'"),
        ("Q", {"max_tokens": 0}, "max_tokens"),
        ("Q", {"temperature": -1}, "temperature"),
        ("Q", {"stop": [""]}, "stop"),
        ("Q" * 60, {"raw": True}, "60 tokens long for narrow, whose context window holds 50"),
    ],
)
def test_a_bad_call_leaves_the_ensemble_usable(prompt, options, message):
    ensemble = PToco([FakeMember("ok"), FakeMember("ok", name="narrow", window=50)])
    with pytest.raises(InvalidInputError, match=message):
        ensemble.generate(prompt, **options)
    assert ensemble.generate("Q").text == "ok"


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda ensemble: ensemble.subset([9]), "from 0 to 0"),
        (lambda ensemble: ensemble.subset(0), "list of numbers"),
        (lambda ensemble: ensemble.generate_many(None), "list of prompts"),
        (lambda ensemble: ensemble.tokenize("\ud800"), "not valid Unicode"),
        (lambda _: HuggingFaceMember("m", template_options="x"), "template_options is a dict"),
    ],
)
def test_other_bad_arguments(attempt, message):
    with pytest.raises(InvalidInputError, match=message):
        attempt(PToco([FakeMember("ok")]))


def test_a_huge_prompt_is_refused_before_it_is_tokenized(monkeypatch):
    member = FakeMember("ok")
    monkeypatch.setattr(member.vocabulary, "encode_prompt", None)
    with pytest.raises(ContextOverflowError, match=r"at least \d+ tokens long for fake.*8192"):
        PToco([member]).generate("word " * 20_000_000)


@pytest.mark.parametrize("option", ["tools", "json_schema"])
def test_a_huge_schema_is_refused_before_it_is_compiled(option, monkeypatch):
    monkeypatch.setattr("ensembles.chat.conversation.grammar_for", None)
    schema = {"type": "object", "description": "word " * 1_000_000}
    value = [{"name": "big", "parameters": schema}] if option == "tools" else schema
    with pytest.raises(ContextOverflowError, match=r"at least \d+ tokens long"):
        PToco([FakeMember("ok")]).generate("Q", **{option: value})


def test_an_unknown_model(tmp_path):
    with pytest.raises(InvalidInputError, match=r"Cannot load .*missing"):
        PToco([tmp_path / "missing"]).generate("Q")


@pytest.mark.parametrize("config", [T5Config(), BertConfig(architectures=["BertForMaskedLM"])], ids=["t5", "bert"])
def test_a_model_that_is_not_causal(tmp_path, config):
    config.save_pretrained(tmp_path)
    with pytest.raises(InvalidInputError, match="not a causal language model"):
        PToco([tmp_path]).generate("Q")


def test_an_unsupported_tokenizer():
    wordpiece = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.WordPiece({"[UNK]": 0, "a": 1})))
    with pytest.raises(InvalidInputError, match="cannot spell every byte"):
        PToco([HuggingFaceMember(tiny_model(tiny_tokenizer()), wordpiece)]).generate("Q")


@pytest.mark.parametrize(
    ("options", "message"),
    [({"dtyp": "float32"}, "Did you mean 'dtype'"), ({"dtype": "int3"}, "dtype"), ({"device": "gpu"}, "device 'gpu'")],
)
def test_bad_member_options(folders, options, message):
    with pytest.raises(InvalidInputError, match=message):
        HuggingFaceMember(folders[0], **options).load()


def test_a_loaded_model_takes_no_loading_options():
    tokenizer = tiny_tokenizer()
    with pytest.raises(InvalidInputError, match="already loaded"):
        HuggingFaceMember(tiny_model(tokenizer), tokenizer, dtype="float16")


def test_remote_code_runs_only_if_asked_for(tmp_path):
    save_tiny(tmp_path)
    ran = tmp_path / "ran"
    (tmp_path / "custom.py").write_text(f"open({str(ran)!r}, 'w').close()\nraise ImportError('it ran')")
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.C", "AutoModelForCausalLM": "custom.M"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InvalidInputError, match="trust_remote_code"):
        PToco([tmp_path]).generate("Q")
    assert not ran.exists()
    with pytest.raises(InvalidInputError, match="it ran"):
        PToco([HuggingFaceMember(tmp_path, trust_remote_code=True)]).generate("Q")
