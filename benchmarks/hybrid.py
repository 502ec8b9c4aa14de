"""Models with recurrent layers, 16 requests at once, against a padded `transformers.generate` in the same dtype.

python -m benchmarks.hybrid [--repeats N] [--device DEVICE] [--dtype DTYPE]

Nothing is downloaded: each model is four layers as wide as a published one's, with random weights and a byte a token.
"""

import argparse
import random
import string
import tempfile

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from benchmarks.harness import cold, report, seconds
from ensembles import PToco
from ensembles.members import HuggingFaceMember

NEW_TOKENS = 32
SHAPES = {
    "Qwen3.5": {
        "model_type": "qwen3_5_text",
        "layer_types": ["linear_attention"] * 3 + ["full_attention"],
        "hidden_size": 1024,
        "intermediate_size": 3584,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "linear_num_value_heads": 16,
    },
    "LFM2": {
        "model_type": "lfm2",
        "layer_types": ["conv", "conv", "full_attention", "conv"],
        "hidden_size": 1024,
        "intermediate_size": 6656,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
    },
    "hybrid Granite": {
        "model_type": "granitemoehybrid",
        "layer_types": ["mamba", "mamba", "attention", "mamba"],
        "hidden_size": 768,
        "shared_intermediate_size": 2048,
        "num_local_experts": 0,
        "num_attention_heads": 12,
        "num_key_value_heads": 4,
        "mamba_n_heads": 48,
        "mamba_d_state": 128,
    },
}


def byte_tokenizer():
    pieces = ["<end>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({piece: token for token, piece in enumerate(pieces)}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<end>", pad_token="<end>", padding_side="left")


def save(folder, shape, tokenizer):
    ids = {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**shape, **ids, num_hidden_layers=4))
    model.get_output_embeddings().weight.data[0] = 0  # so that no reply ends early
    model.bfloat16().save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def compare(name, folder, tokenizer, arguments):
    rng = random.Random(0)
    prompts = ["".join(rng.choices(string.ascii_letters, k=33 + n)) for n in range(16)]  # little to pad
    stock = AutoModelForCausalLM.from_pretrained(folder, dtype=arguments.dtype).to(arguments.device)

    def theirs(count=NEW_TOKENS):
        inputs = tokenizer(prompts, padding=True, return_tensors="pt").to(stock.device)
        with torch.inference_mode():
            stock.generate(**inputs, do_sample=False, min_new_tokens=count, max_new_tokens=count).cpu()

    def ours(count=NEW_TOKENS):
        replies = ensemble.generate_many(prompts, raw=True, max_tokens=count)
        if any(reply.usage.output_tokens < count for reply in replies):
            raise RuntimeError("a reply ended early, which would flatter the ratio")

    with PToco([HuggingFaceMember(folder, device=arguments.device, dtype=arguments.dtype)]) as ensemble:
        ours(2)
        theirs(2)
        turns = [(cold(ensemble, ours)[1], seconds(theirs)) for _ in range(arguments.repeats)]
    report(f"{name}, 16 requests", turns, 1.3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", default="float32")
    arguments, tokenizer = parser.parse_args(), byte_tokenizer()
    print(f"{torch.get_num_threads()} threads, {arguments.device}, {arguments.dtype}")
    for name, shape in SHAPES.items():
        with tempfile.TemporaryDirectory() as folder:
            save(folder, shape, tokenizer)
            compare(name, folder, tokenizer, arguments)


if __name__ == "__main__":
    main()
