"""The imports have no cycle, and those that must stay light do."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LAYERS = [
    "cli",
    "server evaluation",
    "adapters",
    "pedal",
    "learning",
    "fitting",
    "deciding",
    "claims",
    "backends",
    "ptoco engine chat members rows",  # the vote on tokens, and the messages that it shares with logged rows
    "scoring",
    "text runtime",
]
SHARED = {"atomic", "errors", "options", "reply"}


def imports():
    paths = {".".join(p.relative_to(ROOT).with_suffix("").parts): p for p in (ROOT / "ensembles").rglob("*.py")}
    paths = {name.removesuffix(".__init__"): path for name, path in paths.items()}
    graph = {name: set() for name in paths}
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module in paths:
                named = (f"{node.module}.{alias.name}" for alias in node.names)
                graph[name] |= {one if one in paths else node.module for one in named}
            elif isinstance(node, ast.ImportFrom):
                assert not node.module.startswith(("langchain_ensembles", "llama_index.llms.ensembles")), name
    return graph


def test_imports_between_packages_point_down():
    depth = {package: place for place, layer in enumerate(LAYERS) for package in layer.split()}
    pairs = {
        (one.split(".")[1], other.split(".")[1], one) for one, some in imports().items() for other in some if "." in one
    }
    assert [pair for pair in pairs if not SHARED & set(pair) and depth[pair[0]] > depth[pair[1]]] == []


def test_no_import_cycle_even_inside_functions():
    graph = imports()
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
