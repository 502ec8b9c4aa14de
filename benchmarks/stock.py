"""Stock greedy `transformers.generate`, as the baseline.

It has a process to itself, because OpenMP's threads slow down once a process has more of them than cores.
"""

import functools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.harness import seconds

DTYPES = ("float32", "bfloat16")


class Stock:
    def __init__(self, names, device):
        self.names, self._device = names, device
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def choose(self, prompts, texts):
        """For work like this, the slower model in the dtype that is fastest for it."""

        def trial(name, dtype):
            self.name, self.dtype = name, dtype
            return min(self.seconds(prompts, texts) for _ in range(2)), name, dtype

        _, self.name, self.dtype = max(min(trial(name, dtype) for dtype in DTYPES) for name in self.names)
        print(f"against {self.name} in transformers, {self.dtype}")

    def seconds(self, prompts, texts):
        """To write as much as the longest of `texts`."""
        return self._process.submit(_generate, self.name, self.dtype, self._device, prompts, texts).result()


@functools.cache
def load(name, dtype, device):
    model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(device)
    return model, AutoTokenizer.from_pretrained(name, padding_side="left")


def _generate(name, dtype, device, prompts, texts):
    model, tokenizer = load(name, dtype, device)
    count = max(1, *(len(tokenizer.encode(text, add_special_tokens=False)) for text in texts))

    @torch.inference_mode()
    def work():
        conversations = [[{"role": "user", "content": prompt}] for prompt in prompts]
        inputs = tokenizer.apply_chat_template(
            conversations, add_generation_prompt=True, padding=True, return_tensors="pt", return_dict=True
        )
        model.generate(**inputs.to(device), do_sample=False, min_new_tokens=count, max_new_tokens=count).cpu()

    return seconds(work)
