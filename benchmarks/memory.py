"""Peak memory: flat over 1,000 requests on tiny models, and within its bound on the pair. Linux only.

python -m benchmarks.memory
python -m benchmarks.memory MODEL...   # what loading these adds, against the size of their checkpoints
"""

import random
import re
import sys
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from benchmarks import prompts
from benchmarks.speed import PAIR
from ensembles import PToco
from ensembles.members import HuggingFaceMember
from ensembles.members.huggingface.checkpoint import Source
from tests.support.tiny import tiny_member

MIB = 2**20


def mebibytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) // 1024


def shuffled(rng, words):
    return " ".join(rng.choices(prompts.PASSAGE.split(), k=words))


def loading(names):
    size = sum(Path(path).stat().st_size for name in names for path in Source(name).safetensors()) // MIB
    tiny_member().load()  # the libraries are no part of it
    before, members = mebibytes("VmRSS"), [HuggingFaceMember(name) for name in names]
    for member in members:
        member.load()
    peak, now = mebibytes("VmHWM") - before, mebibytes("VmRSS") - before
    print(f"loading {size} MiB of checkpoints: peak +{peak} MiB ({peak / size:.2f}x), now +{now} MiB")


def main():
    rng = random.Random(0)
    members = [tiny_member(kind=kind, cache_bytes=4 * MIB) for kind in ("byte_level", "sentencepiece")]
    with PToco(members) as ensemble:
        for done in range(200, 1001, 200):
            ensemble.generate_many([shuffled(rng, rng.randint(5, 50)) for _ in range(200)], max_tokens=16)
            print(f"tiny models, {done} requests: {mebibytes('VmRSS')} MiB resident", flush=True)

    budget = 128 * MIB
    with PToco([HuggingFaceMember(name, cache_bytes=budget) for name in PAIR]) as ensemble:
        ensemble.generate_many([shuffled(rng, 120) for _ in range(24)], max_tokens=16)  # fills it three times over
        with torch.device("meta"):
            empty = [AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(name)) for name in PAIR]
        weights = 4 * sum(model.num_parameters() for model in empty)
        bound = (weights + len(PAIR) * budget) // MIB + 1024
        print(f"the pair: peak {mebibytes('VmHWM')} MiB, now {mebibytes('VmRSS')} MiB, bound {bound} MiB")


if __name__ == "__main__":
    loading(sys.argv[1:]) if sys.argv[1:] else main()
