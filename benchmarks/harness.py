"""Timing ours against a baseline in turns, so that a change in the machine's speed touches both."""

import platform
import re
import statistics
import time
from pathlib import Path

SETTINGS = {"default": {}, "bfloat16": {"dtype": "bfloat16"}, "int8": {"quantization": "int8"}}


def processor():
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    named = re.search(r"model name\s*: (.*)", info)
    features = [feature for feature in ("avx2", "avx512_vnni", "avx512_bf16", "amx_bf16") if feature in info]
    return " ".join([named[1] if named else platform.processor(), *features])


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
