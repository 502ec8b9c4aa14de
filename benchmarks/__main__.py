"""The comparisons of docs/measurements.md, each in a process of its own. `--folder` keeps the pair's GGUF files."""

import argparse
import subprocess
import sys
import tempfile

from benchmarks.harness import processor

LARGER_PAIR = ["HuggingFaceTB/SmolLM2-1.7B-Instruct", "allenai/OLMo-2-0425-1B-Instruct"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--folder")
parser.add_argument("--other-build", help="another llama_cpp/lib, which the baseline uses if it is faster")
arguments = parser.parse_args()
print(processor(), flush=True)
with tempfile.TemporaryDirectory() as temporary:
    builds = ["--other-build", arguments.other_build] if arguments.other_build else []
    gguf = ["gguf", "--folder", arguments.folder or temporary, *builds]
    for module, *flags in (gguf, ["speed"], ["hybrid"], ["memory", *LARGER_PAIR], ["http"]):
        print(f"\n{module}", flush=True)
        subprocess.run([sys.executable, "-m", f"benchmarks.{module}", *flags], check=True)
