"""Timing ours against a baseline in turns, so that a change in the machine's speed touches both."""

import statistics
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.prompts import PROSE


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def report(name, turns, target=None):
    """`turns` are pairs of ours and the baseline's figure."""
    ours, theirs = (statistics.median(side) for side in zip(*turns, strict=True))
    ratios = [a / b for a, b in turns]
    ratio = statistics.median(ratios)
    verdict = "" if target is None else f"  target {target}: {'met' if ratio <= target else 'MISSED'}"
    spread = f"({min(ratios):.3f} to {max(ratios):.3f}, n={len(ratios)})"
    print(f"{name:<52}{ours:9.4g} /{theirs:9.4g} = {ratio:.3f} {spread}{verdict}", flush=True)


def forget_prefixes(ensemble):
    """A closed stream holds its cache until the pass under way has ended, so this waits for that."""
    for member in ensemble.members:
        while member.planner.admitted:
            time.sleep(0.01)
        member.clear_cache()


def cold(ensemble, work):
    """The result of `work` and its time, with no prefix cached."""
    forget_prefixes(ensemble)
    start = time.perf_counter()
    return work(), time.perf_counter() - start


class Stock:
    """Greedy `transformers.generate`, made to write as much text as the ensemble did."""

    def __init__(self, name, device, dtype):
        self.name = name
        self.tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(device)

    def generate(self, prompts, texts):
        conversations = [[{"role": "user", "content": prompt}] for prompt in prompts]
        inputs = self.tokenizer.apply_chat_template(
            conversations, add_generation_prompt=True, padding=True, return_tensors="pt", return_dict=True
        )
        count = max(len(self.tokenizer.encode(text, add_special_tokens=False)) for text in texts)
        with torch.inference_mode():
            limits = {"min_new_tokens": count, "max_new_tokens": count}
            return self.model.generate(**inputs.to(self.model.device), do_sample=False, **limits).cpu()


def slower(stocks):
    def time_for_prose(stock):
        return min(seconds(lambda: stock.generate(PROSE[:1], PROSE[:1])) for _ in range(3))

    return max(stocks, key=time_for_prose)
