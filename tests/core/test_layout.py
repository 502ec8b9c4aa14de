"""The imports have no cycle, and those that must stay light do."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_no_import_cycle_even_inside_functions():
    paths = {".".join(p.relative_to(ROOT).with_suffix("").parts): p for p in (ROOT / "ensembles").rglob("*.py")}
    paths = {name.removesuffix(".__init__"): path for name, path in paths.items()}
    graph = {name: set() for name in paths}
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module in paths:
                named = (f"{node.module}.{alias.name}" for alias in node.names)
                graph[name] |= {one if one in paths else node.module for one in named}
    order = list(graphlib.TopologicalSorter(graph).static_order())
    assert order.index("ensembles.runtime.planner") < order.index("ensembles.engine.scheduler")


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("ensembles.cli", ["torch", "transformers", "langchain_core", "llama_index", "fastapi", "uvicorn"]),
        ("langchain_ensembles", ["llama_index"]),
        ("llama_index.llms.ensembles", ["langchain_core", "torch"]),
    ],
)
def test_imports_stay_apart(module, absent):
    program = f"import sys, {module}; print([name for name in {absent} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
