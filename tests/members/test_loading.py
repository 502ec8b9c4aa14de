"""Which checkpoints load, which are refused, and when two are the same."""

import json
import multiprocessing
import os
import sys
import threading
from pathlib import Path

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, BitsAndBytesConfig

from ensembles import InvalidInputError, MemberUnavailableError, PToco
from ensembles.members import HuggingFaceMember
from ensembles.members.base import Query
from ensembles.members.huggingface import weights
from ensembles.members.huggingface.loader import load_model
from ensembles.members.huggingface.options import LoadOptions
from ensembles.runtime import forks
from ensembles.runtime.memory import page_dropper
from ensembles.runtime.torch.linear import PackedLinear
from ensembles.runtime.torch.narrow import NarrowLinear
from tests.support.tiny import FAMILIES, save_tiny, tiny_model, tiny_tokenizer

PROMPT = [40, 51, 62, 73]


def greedy(member, count=12):
    tokens = list(PROMPT)
    for _ in range(count):
        tokens.append(member.predict([Query(list(tokens), 1)])[0].tops[0][0][0])
    return tokens


def generated(model, count=12):
    settings = {"max_new_tokens": count, "do_sample": False, "eos_token_id": None}
    return model.generate(input_ids=torch.tensor([PROMPT]), **settings)[0].tolist()


def save(model, folder, **options):
    tiny_tokenizer().save_pretrained(folder)
    model.save_pretrained(folder, **options)
    return str(folder)


def rewrite(path, change):
    save_file(change({key: value.clone() for key, value in load_file(path).items()}), path, {"format": "pt"})


def configure(path, **settings):
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def without(part):
    return lambda tensors: {key: value for key, value in tensors.items() if part not in key}


def as_compiled(tensors):
    return {f"_orig_mod.{key}": value for key, value in tensors.items()}


SPOILED = {
    "no file named": lambda path: path.unlink(),
    "SafetensorError": lambda path: os.truncate(path, path.stat().st_size // 2),
    "UnpicklingError": lambda path: path.rename(path.with_name("pytorch_model.bin")).write_text("version 1"),
    "21 missing.*21 matching no layer": lambda path: rewrite(path, as_compiled),
    "1 missing, such as 'lm_head.weight'": lambda path: rewrite(path, without("lm_head")),
    "6 of another shape": lambda path: configure(path.with_name("config.json"), intermediate_size=48),
    "9 matching no layer": lambda path: configure(path.with_name("config.json"), num_hidden_layers=1),
    "hidden_size": lambda path: configure(path.with_name("config.json"), hidden_size="wide"),
}


@pytest.mark.parametrize("cause", SPOILED)
def test_spoiled_weights_are_an_error_that_names_the_folder(cause, tmp_path):
    folder = save_tiny(tmp_path)
    SPOILED[cause](tmp_path / "model.safetensors")
    with pytest.raises(InvalidInputError, match=cause) as error:
        PToco([folder]).generate("Hello", max_tokens=2)
    assert folder in str(error.value)


def test_a_tied_head_and_extra_weights_load(tmp_path):
    model = tiny_model(tiny_tokenizer(), tie_word_embeddings=True)
    folder = save(model, tmp_path)
    rewrite(tmp_path / "model.safetensors", lambda tensors: tensors | {"v_head.weight": torch.ones(1, 32)})
    assert greedy(HuggingFaceMember(folder)) == generated(model)


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("MPS backend out of memory")])
def test_running_out_of_memory_while_loading_is_a_member_being_unavailable(error, folders, monkeypatch):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", fail)
    with pytest.raises(MemberUnavailableError, match="Out of memory while loading"):
        HuggingFaceMember(folders[0], cache_bytes=12345).load()


@pytest.mark.parametrize(("kind", "device"), [("cuda", "cuda:1"), ("cuda", None), ("mps", None)])
def test_a_device_that_did_not_survive_a_fork_names_spawn(kind, device, tmp_path, monkeypatch):
    folder = save_tiny(tmp_path)
    monkeypatch.setattr(getattr(torch, kind), "_is_in_bad_fork", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device(kind))
    with pytest.raises(InvalidInputError, match=f'had used {kind}.*"spawn"'):
        HuggingFaceMember(folder, device=device).load()


def test_a_child_forked_while_a_model_loads_can_load_it(tmp_path, monkeypatch):
    member, parent = HuggingFaceMember(save_tiny(tmp_path)), os.getpid()
    started, forked = threading.Event(), threading.Event()

    def held_up(*arguments):
        if os.getpid() == parent:
            started.set()
            forked.wait()
        return load_model(*arguments)

    monkeypatch.setattr(weights, "load_model", held_up)
    monkeypatch.setattr(forks, "LONGEST_WAIT", 0)
    (loader := threading.Thread(target=member.load)).start()
    started.wait()
    child = multiprocessing.get_context("fork").Process(target=lambda: PToco([member]).generate("Q", max_tokens=1))
    child.start()
    forked.set()
    loader.join()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def multimodal(kind, text):
    shared = {**FAMILIES["llama"], "head_dim": 8, "vocab_size": len(tiny_tokenizer()), "initializer_range": 0.5}
    vision = {"hidden_size": 16, "intermediate_size": 16}
    if kind == "qwen3_vl":
        shared["rope_parameters"] = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}
        vision |= {"depth": 1, "num_heads": 2, "out_hidden_size": 32, "deepstack_visual_indexes": [0]}
    else:
        vision |= {"model_type": "pixtral", "num_hidden_layers": 1, "num_attention_heads": 2}
    config = AutoConfig.for_model(kind, text_config={"model_type": text, **shared}, vision_config=vision)
    torch.manual_seed(0)
    return AutoModelForImageTextToText.from_config(config)


@pytest.mark.parametrize(
    ("kind", "text"), [("mistral3", "mistral"), ("mistral3", "ministral3"), ("qwen3_vl", "qwen3_vl_text")]
)
def test_a_multimodal_checkpoint_writes_what_generate_does(kind, text, tmp_path):
    folder = save(multimodal(kind, text).bfloat16(), tmp_path)
    expected = generated(AutoModelForImageTextToText.from_pretrained(folder, dtype="float32"))
    assert len(set(expected)) > 8
    assert greedy(HuggingFaceMember(folder)) == expected


@pytest.fixture
def base(tmp_path):
    return save(tiny_model(tiny_tokenizer()).bfloat16(), tmp_path / "base")


def adapted(base, **settings):
    torch.manual_seed(0)
    config = peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", init_lora_weights=False, **settings)
    return peft.get_peft_model(AutoModelForCausalLM.from_pretrained(base, dtype="float32"), config).eval()


@pytest.mark.parametrize(("dora", "place"), [(False, "adapter"), (True, "adapter"), (False, "base"), (True, "base")])
def test_an_adapter_folder_writes_what_generate_does(dora, place, base, tmp_path):
    plain, model = greedy(HuggingFaceMember(base)), adapted(base, use_dora=dora)
    model.save_pretrained(tmp_path / place)
    assert greedy(HuggingFaceMember(tmp_path / place)) == generated(model) != plain


def test_an_adapter_beside_its_base_does_not_hide_missing_weights(base):
    adapted(base).save_pretrained(base)
    rewrite(Path(base, "model.safetensors"), without("lm_head"))
    with pytest.raises(InvalidInputError, match=r"/base'.*1 missing, such as 'lm_head.weight'"):
        HuggingFaceMember(base).load()


def test_an_adapter_uses_its_own_tokenizer_or_else_that_of_its_base(base, tmp_path):
    adapted(base).save_pretrained(tmp_path / "adapter")

    def count():
        return PToco([tmp_path / "adapter"]).generate("the quick brown fox", max_tokens=1).usage.input_tokens

    assert count() == PToco([base]).generate("the quick brown fox", max_tokens=1).usage.input_tokens > 9
    tiny_tokenizer(template="fox").save_pretrained(tmp_path / "adapter")
    assert count() == len(tiny_tokenizer().encode("fox"))


@pytest.mark.parametrize("dora", [False, True])
def test_a_loaded_adapted_model_works_and_is_left_as_it_was(dora, base):
    model = adapted(base, use_dora=dora)
    expected, before = generated(model), {key: value.clone() for key, value in model.state_dict().items()}
    assert greedy(HuggingFaceMember(model, tiny_tokenizer())) == expected == generated(model)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert not any(isinstance(module, PackedLinear) for module in model.modules())


@pytest.mark.parametrize(
    ("cause", "spoil"),
    [
        ("14 missing", lambda folder: rewrite(folder / "adapter_model.safetensors", without("lora_B"))),
        ("size mismatch", lambda folder: configure(folder / "adapter_config.json", r=2)),
        ("24 matching no", lambda folder: configure(folder / "adapter_config.json", target_modules=["q_proj"])),
        ("names no base", lambda folder: configure(folder / "adapter_config.json", base_model_name_or_path=None)),
    ],
)
@pytest.mark.filterwarnings("ignore:.*adapter keys")
def test_a_spoiled_adapter_is_an_error_that_names_the_folder(cause, spoil, base, tmp_path):
    adapted(base).save_pretrained(tmp_path / "adapter")
    spoil(tmp_path / "adapter")
    with pytest.raises(InvalidInputError, match=f"(?s)/adapter'.*{cause}"):
        HuggingFaceMember(tmp_path / "adapter").load()


def test_prompt_tuning_is_refused(base, tmp_path):
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    peft.get_peft_model(AutoModelForCausalLM.from_pretrained(base), config).save_pretrained(tmp_path / "adapter")
    with pytest.raises(InvalidInputError, match="acts on the prompt"):
        HuggingFaceMember(tmp_path / "adapter").load()


def test_an_adapter_without_peft_gives_the_install_line(base, tmp_path, monkeypatch):
    adapted(base).save_pretrained(tmp_path / "adapter")
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(InvalidInputError, match="pip install peft"):
        HuggingFaceMember(tmp_path / "adapter").load()


def test_identity_leaves_out_the_cache_budget():
    identity = HuggingFaceMember("org/a", cache_bytes=5).identity
    assert identity == "{'kind': 'huggingface', 'model': 'org/a'}" != HuggingFaceMember("org/a", revision="b").identity


@pytest.mark.parametrize("file", ["base/model.safetensors", "base/tokenizer.json", "base/chat_template.jinja"])
def test_identity_follows_a_models_files_and_no_others(file, base, tmp_path):
    adapted(base).save_pretrained(tmp_path / "adapter")
    members = [HuggingFaceMember(base), HuggingFaceMember(tmp_path / "adapter")]
    before = [member.identity for member in members]
    (tmp_path / "base/notes.json").write_text("{}")
    assert [member.identity for member in members] == before
    os.utime(tmp_path / file, (0, 0))
    assert not {member.identity for member in members} & set(before)


def test_new_weights_in_a_folder_serve_new_members_and_those_that_load_again(tmp_path):
    old = HuggingFaceMember(save_tiny(tmp_path))
    identity, text = old.identity, greedy(old)
    new = HuggingFaceMember(save_tiny(tmp_path, "sentencepiece", seed=1))
    assert greedy(new) == generated(AutoModelForCausalLM.from_pretrained(tmp_path)) != text
    assert (old.identity, greedy(old)) == (identity, text)
    old.close()
    assert old.identity == new.identity != identity
    assert PToco([old]).generate("The fox", max_tokens=5).text == PToco([new]).generate("The fox", max_tokens=5).text


@pytest.mark.parametrize("family", FAMILIES)
def test_a_16_bit_checkpoint_waits_in_16_bits_and_computes_as_in_float32(family, tmp_path):
    folder = save(
        tiny_model(tiny_tokenizer(), family, initializer_range=0.1).bfloat16(), tmp_path, max_shard_size="30KB"
    )
    model, stock = load_model(folder, LoadOptions()), AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    assert {layer.stored.dtype for layer in model.modules() if isinstance(layer, NarrowLinear)} == {torch.bfloat16}
    tokens = torch.tensor([PROMPT])
    torch.testing.assert_close(model(tokens).logits, stock(tokens).logits)
    assert greedy(HuggingFaceMember(folder), 4) == generated(stock, 4)


def test_float32_weights_are_not_rounded_to_the_type_that_their_configuration_claims(tmp_path):
    folder = save_tiny(tmp_path)
    configure(tmp_path / "config.json", dtype="bfloat16")
    assert load_model(folder, LoadOptions()).lm_head.weight.equal(tiny_model(tiny_tokenizer()).lm_head.weight)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_only_a_files_pages_are_dropped(tmp_path):
    def resident_kib():
        return int(
            Path("/proc/self/smaps").read_text().partition("ones.safetensors")[2].partition("Rss:")[2].split()[0]
        )

    own = torch.ones(2**20)
    save_file({"ones": own}, tmp_path / "ones.safetensors")
    mapped = load_file(tmp_path / "ones.safetensors")["ones"]
    assert mapped.equal(own) and resident_kib() >= 4096
    for tensor in (own, mapped):
        page_dropper(tensor.data_ptr(), tensor.nbytes)()
    assert resident_kib() < 1024
    assert own.sum() == mapped.sum() == 2**20


@pytest.mark.parametrize(
    ("stated", "dtype", "expected"),
    [(None, None, "bfloat16"), ("float16", None, "float16"), (None, "float32", "float32")],
)
def test_4_bit_layers_compute_in_the_checkpoints_type_unless_told(stated, dtype, expected, base, monkeypatch):
    seen, load = {}, AutoModelForCausalLM.from_pretrained
    monkeypatch.setattr(
        AutoModelForCausalLM, "from_pretrained", lambda n, **kw: seen.update(kw) or load(n, output_loading_info=True)
    )
    config = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_compute_dtype=stated)
    HuggingFaceMember(base, dtype=dtype, quantization_config=config).load()
    assert seen["quantization_config"].bnb_4bit_compute_dtype == getattr(torch, expected)
