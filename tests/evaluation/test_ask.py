"""`ensembles ask` with a system prompt and standard input, and `--version`."""

import os
import tomllib
from pathlib import Path

import pytest
from typer.testing import CliRunner

from ensembles import InvalidInputError, Pedal, PToco
from ensembles.cli import app, terminal
from ensembles.members import FakeMember

PROMPT = "  Café [1]\n\nor 茶?"


def ask(*arguments, piped=None):
    """The result, and the prompts that the member read."""
    member = FakeMember("ok")
    # Python decodes standard input by the locale, which on Windows is not UTF-8.
    result = CliRunner("cp1252").invoke(app, ["ask", "-m", "m", *arguments], piped, obj=lambda *_: PToco([member]))
    return result, member.prompts


@pytest.mark.parametrize("text", [PROMPT, f"{PROMPT}\n", f"\ufeff{PROMPT}\n\n".replace("\n", "\r\n")])
@pytest.mark.parametrize("arguments", [[], ["-"]])
def test_piped_text_is_the_prompt(text, arguments):
    result, prompts = ask("--raw", *arguments, piped=text.encode())
    assert (result.stdout, prompts) == ("ok\n", [PROMPT])


def test_an_argument_leaves_standard_input_to_the_script_that_calls():
    assert ask("--raw", "Q", piped=b"the next line of a loop")[1] == ["Q"]


def test_a_system_prompt_comes_first():
    assert ask("--system", "Be brief.", piped=b"Q\n")[1] == ["system:\nBe brief.\nuser:\nQ\nassistant:\n"]


@pytest.mark.parametrize(
    ("arguments", "piped", "message"),
    [
        ([], b"", "Standard input is empty"),
        ([], "\ufeff \r\n".encode(), "Standard input is empty"),
        ([], "Café".encode("cp1252"), "not UTF-8"),
        ([], "Q".encode("utf-16"), "not UTF-8"),
        pytest.param([], b"y" * (terminal.MAX_PIPED_CHARACTERS + 1), "limit of 4,000,000", id="long"),
        ([""], b"Q", "The prompt is empty"),
        (["Q", "--system", "S", "--raw"], b"", "no place for --system"),
    ],
)
def test_errors_name_the_cause(arguments, piped, message):
    result, prompts = ask(*arguments, piped=piped)
    assert (result.exit_code, message in result.stderr, prompts) == (1, True, [])


def test_a_terminal_or_a_closed_input_is_not_waited_for(monkeypatch):
    with os.fdopen((ends := os.openpty())[0]), os.fdopen(ends[1]) as keyboard:
        for stdin in (keyboard, None):
            monkeypatch.setattr("sys.stdin", stdin)
            with pytest.raises(InvalidInputError, match="as an argument, or pipe it in"):
                terminal.read_prompt()


def test_a_pedals_file_keeps_its_own_system_prompt(tmp_path):
    Pedal("org/model").save_config(tmp_path / "pedal.json")
    result = CliRunner().invoke(app, ["ask", "Q", "--config", str(tmp_path / "pedal.json"), "--system", "S"])
    assert "as it was fitted" in result.stderr


def test_the_version():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    result = CliRunner().invoke(app, ["--version"])
    assert (result.exit_code, result.stdout) == (0, f"llm-ensembles {project['version']}\n")
