"""Writing a transformers model as a GGUF file: Llama, Gemma 2, and Granite with or without Mamba layers."""

import importlib.util
import json
import re

import gguf
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support.tiny import CHATML, tiny_model, tiny_tokenizer

NEEDS_BINDING = [
    pytest.mark.gguf,
    pytest.mark.skipif(not importlib.util.find_spec("llama_cpp"), reason="llama-cpp-python is not installed"),
]
SIZES = {
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "block_count": "num_hidden_layers",
    "attention.head_count": "num_attention_heads",
    "attention.sliding_window": "sliding_window",
    "ssm.conv_kernel": "mamba_d_conv",
    "ssm.state_size": "mamba_d_state",
    "ssm.time_step_rank": "mamba_n_heads",
    "ssm.group_count": "mamba_n_groups",
}
FACTORS = {
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.scale": "attention_multiplier",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
}
RENAMED = {
    "mamba.dt_bias": "mamba.dt_proj.bias",
    "shared_mlp.output_linear": "mlp.down_proj",
}


def convert(name, path, quantization="F32"):
    model = AutoModelForCausalLM.from_pretrained(name, dtype="auto")
    return write_gguf(model, AutoTokenizer.from_pretrained(name), path, quantization)


def tiny_gguf(path, family="llama", kind="byte_level", seed=0, template=CHATML, **options):
    """Its name, and the transformers model and tokenizer that it equals."""
    tokenizer = tiny_tokenizer(kind, template)
    settings = {"query_pre_attn_scalar": 8} if family == "gemma2" else {}  # llama.cpp assumes the size of a head
    model = tiny_model(tokenizer, family, seed, initializer_range=0.2, **settings)
    return write_gguf(model, tokenizer, path, **options), model, tokenizer


def write_gguf(model, tokenizer, path, quantization="F32", split_max_tensors=0, edit=lambda writer: None):
    """`edit` may change the metadata before it is written."""
    config, mamba = model.config, [hasattr(getattr(layer, "mamba", None), "A_log") for layer in model.model.layers]
    architecture = config.model_type.replace("granitemoehybrid", "granitehybrid" if any(mamba) else "granite")
    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=split_max_tensors)
    _add_shape(writer, config, mamba)
    _add_vocabulary(writer, tokenizer, config.vocab_size)
    edit(writer)
    known = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(known, config.num_hidden_layers)
    for key, weight in _weights(model):
        kind = gguf.GGMLQuantizationType[quantization if weight.ndim == 2 and "mamba" not in key else "F32"]
        data = gguf.quantize(weight.contiguous().numpy(), kind)
        writer.add_tensor(names.get_name(key, try_suffixes=[".weight", ".bias"]), data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return str(path)


def _add_shape(writer, config, mamba):
    for table, add, kind in ((SIZES, writer.add_uint32, int), (FACTORS, writer.add_float32, float)):
        for key, attribute in table.items():
            if value := getattr(config, attribute, None):
                add(f"{writer.arch}.{key}", kind(value))
    heads = config.num_key_value_heads
    writer.add_head_count_kv([0 if is_mamba else heads for is_mamba in mamba] if any(mamba) else heads)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    if any(mamba):
        writer.add_ssm_inner_size(config.mamba_expand * config.hidden_size)
        writer.add_rope_scaling_finetuned(config.position_embedding_type == "rope")


def _add_vocabulary(writer, tokenizer, size):
    spec, types = json.loads(tokenizer.backend_tokenizer.to_str()), gguf.TokenType
    tokens = [(f"[PAD{index}]", types.UNUSED) for index in range(size)]
    for text, index in spec["model"]["vocab"].items():
        tokens[index] = text, types.BYTE if re.fullmatch("<0x..>", text) else types.NORMAL
    for added in spec["added_tokens"]:
        tokens[added["id"]] = added["content"], types.CONTROL if added["special"] else types.USER_DEFINED
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([int(kind) for _, kind in tokens])
    if spec["model"]["byte_fallback"]:
        writer.add_tokenizer_model("llama")
        writer.add_token_scores([-float(index) for index in range(size)])  # the ids follow the order of the merges
    else:
        splitter = str(spec["pre_tokenizer"])
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("smollm" if "Digits" in splitter else "dbrx" if "Split" in splitter else "gpt-2")
        writer.add_token_merges([" ".join(pair) for pair in spec["model"]["merges"]])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(tokenizer.encode("a")[0] == tokenizer.bos_token_id)
    if tokenizer.chat_template:
        writer.add_chat_template(tokenizer.chat_template)


def _weights(model):
    config = model.config
    for key, parameter in model.named_parameters():
        weight = parameter.detach().float()
        for old, new in RENAMED.items():
            key = key.replace(old, new)
        if config.model_type == "gemma2":
            weight = weight + ("norm" in key)  # transformers adds this 1 at each pass
        elif "q_proj" in key or "k_proj" in key:  # llama.cpp rotates neighbouring pairs, transformers the two halves
            half = config.hidden_size // config.num_attention_heads // 2
            weight = weight.unflatten(0, (-1, 2, half)).transpose(1, 2).flatten(0, 2)
        elif key.endswith(("mamba.A_log", "mamba.D")):
            weight = (-torch.exp(weight) if key.endswith("log") else weight)[:, None]
        elif "mamba.conv1d.weight" in key:
            weight = weight.squeeze(1)
        elif "mamba.norm" in key:
            weight = weight.reshape(config.mamba_n_groups, -1)
        if "shared_mlp.input_linear" in key:
            for part, half in zip(("mlp.gate_proj", "mlp.up_proj"), weight.chunk(2), strict=True):
                yield key.replace("shared_mlp.input_linear", part), half
        else:
            yield key, weight
