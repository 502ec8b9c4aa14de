"""Tiny tokenizers of each kind and random-weight models of each family, built without a download."""

import json
from functools import cache

import torch
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from ensembles.members import HuggingFaceMember

CORPUS = [
    "The quick brown fox jumps over the lazy dog in 1889, then the other fox thinks 12345 thoughts.",
    "def add(a, b):\n    if a:\n        return a + b\n    return 96 * 98\n\n",
    "naïve café 東京 안녕하세요 🦀 🎉 Hello there, hello again",
]
CHATML = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
SPECIAL = ["<s>", "<|end|>", "<|start|>"]
TOKENIZERS = ["byte_level", "prefix_space", "sentencepiece", "legacy_sentencepiece"]

_LLAMA = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
_GROUPED = {**_LLAMA, "num_key_value_heads": 2}
FAMILIES = {
    "llama": _GROUPED,
    "qwen2": _GROUPED,
    "gemma2": {**_GROUPED, "head_dim": 8, "sliding_window": 6, "attn_logit_softcapping": 2.0},
    "glm": {**_GROUPED, "head_dim": 8},
    "mistral": {**_GROUPED, "sliding_window": 6},
    "gpt_oss": {**_GROUPED, "head_dim": 8, "sliding_window": 6, "num_local_experts": 2, "num_experts_per_tok": 1},
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4},
    "granitemoehybrid": {
        **_GROUPED,
        "layer_types": ["mamba", "attention"],
        "mamba_n_heads": 4,
        "mamba_d_state": 8,
        "mamba_chunk_size": 8,
        "num_local_experts": 0,
        "shared_intermediate_size": 64,
    },
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4},
}


@cache
def _backend(kind, merges):
    tokenizer = Tokenizer(models.BPE())
    if "sentencepiece" not in kind:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=kind == "prefix_space")
        tokenizer.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(vocab_size=259 + merges, special_tokens=SPECIAL, initial_alphabet=alphabet)
        tokenizer.train_from_iterator(CORPUS, trainer)
        return tokenizer.to_str()

    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    tokenizer.train_from_iterator(CORPUS[:2], trainers.BpeTrainer(vocab_size=50 + merges, special_tokens=SPECIAL))
    if kind == "legacy_sentencepiece":
        tokenizer.pre_tokenizer = None
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    spec = json.loads(tokenizer.to_str())
    vocabulary = spec["model"]["vocab"]
    vocabulary |= {f"<0x{byte:02X}>": len(vocabulary) + byte for byte in range(256)}
    spec["model"]["byte_fallback"] = True
    return json.dumps(spec)


def tiny_tokenizer(kind="byte_level", template=CHATML, merges=80):
    backend = Tokenizer.from_str(_backend(kind, merges))
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="<|end|>", chat_template=template
    )


def tiny_model(tokenizer, family="llama", seed=0, **settings):
    """Large initial weights make its distributions peaked, so that ballots have several entries."""
    shared = {"initializer_range": 0.5, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
    size = {"vocab_size": len(tokenizer) + 5, "max_position_embeddings": 512}  # some ids lie beyond the table
    config = AutoConfig.for_model(family, **{**shared, **size, **FAMILIES[family], **settings})
    torch.manual_seed(seed)
    return AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


def tiny_member(family="llama", kind="byte_level", seed=0, template=CHATML, **options):
    """Capturing its passes would take longer than most tests run it, so that is off unless asked for."""
    tokenizer = tiny_tokenizer(kind, template)
    return HuggingFaceMember(tiny_model(tokenizer, family, seed), tokenizer, **{"capture": False, **options})


def save_tiny(folder, kind="byte_level", seed=0):
    tokenizer = tiny_tokenizer(kind)
    tokenizer.save_pretrained(folder)
    tiny_model(tokenizer, seed=seed).save_pretrained(folder)
    return str(folder)


def uncached(model, tokens, temperature=1.0):
    with torch.no_grad():
        return (model(torch.tensor([tokens]), use_cache=False).logits[0, -1].float() / temperature).softmax(-1)


def count_tokens(member):
    """A list that gains the size of each of the member's forward passes."""
    member.load()
    passes = []
    member._runner.model.register_forward_pre_hook(
        lambda _, args, kwargs: passes.append(kwargs["input_ids"].shape[1]), with_kwargs=True
    )
    return passes
