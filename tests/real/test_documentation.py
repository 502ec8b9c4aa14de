"""The examples and the README run as they are written."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("pair")]

ROOT = Path(__file__).parents[2]
PRINTS = {
    "demo": ["PToco, streamed", "chosen: candidate"],
    "langchain_agent": ["count_stock", r"ai: .*4,?172"],
    "langchain_chain": ["Paris", "Tokyo", "Rome"],
    "langchain_rag": ["Lindqvist", "trout"],
    "llama_index_agent": ["4,?172"],
    "llama_index_rag": ["Lindqvist", r"trout.*from market\.txt"],
    "pedal_over_ptoco": ["^7788"],
    "ray_batch": ["Paris", "Tokyo"],
}


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem)
def test_example(path, capsys):
    if path.stem == "ray_batch":  # Ray takes over the process that starts it
        environment = {**os.environ, "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        printed = subprocess.check_output([sys.executable, path], text=True, env=environment, timeout=400)
    else:
        runpy.run_path(str(path), run_name="__main__")
        printed = capsys.readouterr().out
    assert [pattern for pattern in PRINTS[path.stem] if not re.search(pattern, printed, re.S)] == [], printed


def test_readme(capsys):
    blocks, names = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.S), {}
    for block in blocks:
        exec(block, names)
    printed = capsys.readouterr().out
    assert "Paris" in printed
    assert "72" in printed
