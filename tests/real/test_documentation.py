"""The examples and the README run as they are written."""

import os
import re
import runpy
import subprocess
import sys

import pytest
from huggingface_hub.constants import HF_HOME

from tests.docs.stand_ins import openai
from tests.support.pages import README, ROOT, blocks, run

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("pair")]

PRINTS = {
    "cascade": [r"saves [6-9]\d% of the bill", "boxed.480"],
    "demo": [
        "Lindqvist.*from bridge",
        r"harbour\?\s+The documents do not say",
        "count_stock",
        "Shakespeare",
        "I don't know",
    ],
    "fit_tickets": ["Late parcel: delivery", "Cannot sign in: account", "Poetry: for a person"],
    "langchain_agent": ["4,?172.*Held for approval.*order: quantity = "],
    "langchain_chain": ["Paris", "Tokyo", "Rome"],
    "langchain_rag": [r"Lindqvist.*bridge\.txt: It was designed", r"harbour\? The documents do not say"],
    "learn_in_use": [r"1 to +100: +0%", r"1500: +[2-9]\d%", "correction: account"],
    "llama_index_agent": ["4,?172.*Held for approval.*order: quantity = "],
    "llama_index_rag": [r"trout.*market\.txt: It is known", r"harbour\? The documents do not say"],
    "pedal_over_ptoco": ["^7788"],
    "ray_batch": ["Paris", "Tokyo"],
}


def local_ray(home):
    """An environment in which Ray stays on loopback. Without a cluster file it would query cloud metadata services."""
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_ADDRESS": "local"}
    return {**os.environ, **quiet, "HOME": str(home), "HF_HOME": HF_HOME}


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem)
def test_example(path, capsys, tmp_path):
    if path.stem == "ray_batch":  # Ray takes over the process that starts it
        printed = subprocess.check_output([sys.executable, path], text=True, env=local_ray(tmp_path), timeout=1200)
    else:
        runpy.run_path(str(path), run_name="__main__")
        printed = capsys.readouterr().out
    assert [pattern for pattern in PRINTS[path.stem] if not re.search(pattern, printed, re.S)] == [], printed


def test_readme(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with openai():
        run(README, {}, {}, {})
    shown = "".join(block.content for block in blocks(README) if block.info == "text")
    _, printed = capsys.readouterr().out.split("\n", 1)  # the first example's reply is the stand-in's
    assert without_confidences(printed) == without_confidences(shown)


def without_confidences(text):
    """Their last digit depends on the processor."""
    return re.sub(r" \([01]\.\d\d\)", "", text)
