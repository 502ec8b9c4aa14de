"""A real llama-server on loopback, serving a Llama-architecture checkpoint converted to GGUF."""

import os
import shutil
import signal
import socket
import subprocess

import gguf
import httpx
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support.fakes import eventually

BINARY = os.environ.get("LLAMA_SERVER") or shutil.which("llama-server")


def write_gguf(name, path):
    """In float32, so that the server's probabilities can be compared with transformers'."""
    model, tokenizer = AutoModelForCausalLM.from_pretrained(name, dtype="float32"), AutoTokenizer.from_pretrained(name)
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    for key, value in {
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "block_count": config.num_hidden_layers,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
    }.items():
        writer.add_uint32(f"llama.{key}", value)
    writer.add_float32("llama.attention.layer_norm_rms_epsilon", config.rms_norm_eps)
    writer.add_float32("llama.rope.freq_base", config.rope_parameters["rope_theta"])

    writer.add_string("tokenizer.ggml.pre", "smollm")
    writer.add_string("tokenizer.ggml.model", "gpt2")
    ids, control = range(config.vocab_size), tokenizer.added_tokens_decoder
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(ids)))
    writer.add_token_types([gguf.TokenType.CONTROL if i in control else gguf.TokenType.NORMAL for i in ids])
    tokenizer.save_pretrained(path.parent)
    config.save_pretrained(path.parent)
    gguf.SpecialVocab(path.parent, load_merges=True).add_to_gguf(writer, quiet=True)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for key, weight in model.named_parameters():
        if "q_proj" in key or "k_proj" in key:  # llama.cpp rotates neighbouring pairs, transformers the two halves
            weight = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        writer.add_tensor(names.get_name(key, try_suffixes=[".weight"]), weight.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class LlamaServer:
    def __init__(self, path, window=1024, *, slots=2, router=False, port=0):
        """With `slots=None` it has its default slots, which share one window. A router serves the folder of `path`."""
        with socket.create_server(("127.0.0.1", port)) as free:
            port = free.getsockname()[1]
        self.url, self.port, self.path, self.window = f"http://127.0.0.1:{port}", port, path, window
        model = ["--models-dir", path.parent] if router else ["--model", path]
        sizes = ["--ctx-size", slots * window, "--parallel", slots] if slots else ["--ctx-size", window]
        exact = ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off", "--threads", 1]
        self._command = list(map(str, [BINARY, *model, "--host", "127.0.0.1", "--port", port, *sizes, *exact]))
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self._process = subprocess.Popen(
            self._command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, process_group=0
        )
        eventually(self._is_ready)

    def stop(self):
        os.killpg(self._process.pid, signal.SIGKILL)  # a router has a child for each model
        self._process.wait()

    def _is_ready(self):
        assert self._process.poll() is None, f"llama-server exited: {self._command}"
        try:
            return httpx.get(f"{self.url}/health").is_success
        except httpx.TransportError:
            return False
