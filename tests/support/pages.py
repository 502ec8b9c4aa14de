"""The Markdown pages, and a runner for the examples in them."""

import importlib.util
import json
import re
import subprocess
import tomllib
from pathlib import Path
from unittest import mock

from markdown_it import MarkdownIt
from typer.testing import CliRunner

from ensembles import PToco
from ensembles.cli import app
from ensembles.server.process import Server

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
PROGRAMS = ["ensembles", "make", "pip", "python", ".venv/bin/python", ".venv/bin/pytest", "cat", "curl", "lm_eval"]


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page):
    return [token for token in parse(page) if token.type in ("fence", "code_block")]


def commands(script):
    """Each command's arguments, as bash expands them. Nothing is run, and a program not in PROGRAMS is an error."""
    stubs = "".join(f"{name}() {{ printf '%s\\0' {name} \"$@\" END >&3; }}\n" for name in PROGRAMS)
    script = f"set -euo pipefail; PATH=/nowhere; exec 3>&1 >/dev/null\n{stubs}{script}"
    printed = subprocess.check_output(["bash", "-c", script], text=True, stdin=subprocess.DEVNULL)
    return [command.split("\0") for command in printed.split("\0END\0")[:-1]]


def run(page, names, urls, flags):
    """The page's blocks in order, in the current folder.

    Python runs in `names`, with `urls` in place of loopback's ports. `flags` are added to the commands that it names.
    """
    for block in blocks(page):
        code = block.content
        if block.info in ("python", "diff"):
            code = "".join(re.findall(r"^\+ (.*\n)", code, re.M)) if block.info == "diff" else code
            code = re.sub(r"http://(?:127\.0\.0\.1|localhost):(\d+)", lambda match: urls[int(match[1])], code)
            exec(compile("\n" * (block.map[0] + 1) + code, page, "exec"), names)
        elif block.info == "sh":
            for program, *arguments in commands(code):
                if program == "ensembles":
                    _invoke([*arguments, *flags.get(arguments[0], [])])
                else:
                    _check_names(Path(program).name, arguments)
        elif block.info == "json":
            if "members" in json.loads(code):
                Path("shown.json").write_text(code)
                PToco.from_config("shown.json")
        else:
            assert block.info == "text", f"Nothing runs the block in {page.name}, line {block.map[0] + 1}."


def _invoke(arguments):
    """`serve` takes a free port, and stops once it is ready."""

    def until_loaded(server, progress, _, load_and_run=Server.load_and_run):
        load_and_run(server, progress, lambda: setattr(server, "should_exit", True))

    address = ["--host", "127.0.0.1", "--port", "0"] if arguments[0] == "serve" else []
    with mock.patch.object(Server, "load_and_run", until_loaded):
        result = CliRunner().invoke(app, [*arguments, *address], input="What is 3 + 4?", catch_exceptions=False)
    assert result.exit_code == 0, f"ensembles {' '.join(arguments)}\n{result.output}"


def _check_names(program, arguments):
    """These are too heavy to run, but what they name must exist."""
    if program == "make":
        assert re.search(rf"^{arguments[0]}:", (ROOT / "Makefile").read_text(), re.M), arguments
    elif program == "python" and arguments[0] == "-m":
        assert importlib.util.find_spec(arguments[1]), arguments
    elif program in ("python", "pytest"):
        assert (ROOT / arguments[0]).exists(), arguments
    elif program == "pip":
        extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
        named = ",".join(re.findall(r"\[(.*?)]", " ".join(arguments)))
        assert set(filter(None, named.split(","))) <= set(extras), arguments
