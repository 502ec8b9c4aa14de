"""The two default embedders, run on torch alone. Importing sentence-transformers takes seconds longer."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch.nn import functional

FILES = ("config.json", "model.safetensors", "tokenizer.json")


def downloaded(name: str) -> Path | None:
    """The model's folder in the hub's cache, if all that is needed is there."""
    paths = [try_to_load_from_cache(name, file) for file in FILES]
    return Path(str(paths[0])).parent if all(isinstance(path, str) for path in paths) else None


class MiniLM:
    """A BERT whose token vectors are averaged, with the part of `SentenceTransformer`'s interface that we use."""

    def __init__(self, folder: Path, max_seq_length: int) -> None:
        self.max_seq_length = max_seq_length
        self._config = json.loads((folder / "config.json").read_bytes())
        self._device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
        self._weights = load_file(folder / "model.safetensors", str(self._device))
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(max_seq_length)

    def tokenizer(self, texts: Sequence[str], add_special_tokens: bool = True) -> dict[str, list[list[int]]]:
        return {
            "input_ids": [self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids for text in texts]
        }

    @torch.inference_mode()
    def encode(self, texts: Sequence[str], **_: Any) -> Any:
        rows = [torch.tensor(ids) for ids in self.tokenizer(texts)["input_ids"]]
        ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1).to(self._device)
        is_token = ids >= 0
        word, position, kind = (
            self._weights[f"embeddings.{one}_embeddings.weight"] for one in ("word", "position", "token_type")
        )
        hidden = self._norm("embeddings", word[ids] + position[: ids.shape[1]] + kind[0])  # [texts, tokens, width]
        for number in range(self._config["num_hidden_layers"]):
            hidden = self._layer(f"encoder.layer.{number}", hidden, is_token[:, None, None])
        return ((hidden * is_token[..., None]).sum(1) / is_token.sum(1, keepdim=True)).cpu().numpy()

    def _layer(self, name: str, hidden: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        heads = self._config["num_attention_heads"]
        query, key, value = (
            self._linear(f"{name}.attention.self.{part}", hidden).unflatten(2, (heads, -1)).transpose(1, 2)
            for part in ("query", "key", "value")
        )
        attended = functional.scaled_dot_product_attention(query, key, value, mask).transpose(1, 2).flatten(2)
        hidden = self._norm(
            f"{name}.attention.output", hidden + self._linear(f"{name}.attention.output.dense", attended)
        )
        widened = functional.gelu(self._linear(f"{name}.intermediate.dense", hidden))
        return self._norm(f"{name}.output", hidden + self._linear(f"{name}.output.dense", widened))

    def _linear(self, name: str, hidden: torch.Tensor) -> torch.Tensor:
        return functional.linear(hidden, self._weights[f"{name}.weight"], self._weights[f"{name}.bias"])

    def _norm(self, name: str, hidden: torch.Tensor) -> torch.Tensor:
        weight, bias = (self._weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return functional.layer_norm(hidden, weight.shape, weight, bias, self._config["layer_norm_eps"])
