"""The commands on hosted models and on functions, with no local model."""

import csv
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import openai
import pytest
from typer.testing import CliRunner

from ensembles import MemberError, Pedal
from ensembles.backends.entailment import Entailment
from ensembles.cli import app
from tests.support.providers import Failure, OpenAIChat, Provider, Said

MINI = "-m openai:gpt-4o-mini"
TEAMS = ("billing", "returns")
# An import of torch ends the program, whoever would have caught the error.
PROGRAM = """
import os, sys
sys.addaudithook(lambda event, details: event == "import" and details[0] == "torch" and os._exit(77))
from ensembles.cli import app
app()
"""
FUNCTIONS = """
def team(messages):
    with open("calls.log", "a") as log:
        print(messages[-1]["content"], file=log)
    return "billing" if "invoice" in messages[-1]["content"] else "returns"

async def strong(messages):
    return "a person"

def embed(texts):
    return [[float("invoice" in text), float("parcel" in text)] for text in texts]
"""


@pytest.fixture(autouse=True)
def provider(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = [f"{a}{b}" for a in ("red", "old", "big", "wet", "odd", "new") for b in "abcdefghij"]
    lines = [f"My {word} {('invoice', 'parcel')[n % 2]},{TEAMS[n % 2]}\n" for n, word in enumerate(words)]
    Path("rows.csv").write_text("question,answer\n" + "".join(lines))
    Path("agents.py").write_text(FUNCTIONS)  # also the name of an installed package
    with Provider(OpenAIChat()) as provider:
        provider.answer = lambda sent: Said(TEAMS["parcel" in json.loads(sent.history)[-1]["content"]])
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
        monkeypatch.delenv("ENSEMBLES_API_KEY", raising=False)
        yield provider


def started(line):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", PROGRAM, *line.split()], env=environment, **pipes)


def shell(line):
    with started(line) as process:
        output, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors
    return output


def run(line):
    return CliRunner().invoke(app, line.split())


def column(name, path="out.csv"):
    return [row[name] for row in csv.DictReader(Path(path).read_text("utf-8-sig").splitlines())]


def test_fit_predict_and_serve_from_the_shell_without_torch():
    shell(f"fit {MINI} --data rows.csv --embedder none --out teams.json")
    saved = Path("teams.json").read_text()
    assert ("openai:gpt-4o-mini" in saved, "sk-secret" in saved) == (True, False)

    shell("predict --config teams.json --data rows.csv --out out.csv")
    assert column("predicted_answer") == column("answer")

    with started("serve --config teams.json --port 0") as server:
        try:
            url = next(found[0] for line in server.stderr if (found := re.search(r"http://\S+/v1", line)))
            with openai.OpenAI(base_url=url) as client:
                reply = client.chat.completions.create(model="m", messages=[{"role": "user", "content": "A parcel"}])
        finally:
            server.kill()
    assert (reply.choices[0].message.content, reply.choices[0].calibrated) == ("returns", True)


def test_eval_from_the_shell_without_torch_and_resumed_by_another_process(provider):
    line = f"eval {MINI} -m agents.py:team --data rows.csv --rows 10 --json"
    summary = json.loads(shell(line))
    assert summary["models"] == ["openai:gpt-4o-mini", "team"]
    scores = {method["method"]: method["accuracy"]["value"] for method in summary["methods"]}
    assert scores == {"greedy:1": 100, "greedy:2": 100, "vote:1+2": 100}
    assert set(provider.sent("max_tokens")) == {None}
    provider.requests.clear()
    assert (json.loads(run(line).stdout)["methods"], provider.requests) == (summary["methods"], [])


def test_ask_passes_its_options_on(provider):
    asked = run(f"ask parcel {MINI} --system Sort. --max-tokens 9 --temperature 0.5")
    (sent,) = provider.requests
    assert (asked.stdout, sent.max_tokens, sent.temperature, "Sort." in sent.history) == ("returns\n", 9, 0.5, True)


def test_flags_stand_in_for_the_functions_that_a_file_cannot_hold():
    assert run("fit -m agents.py:team --embedder agents.py:embed --data rows.csv").exit_code == 0
    assert "agents.py" not in Path("fitted.json").read_text()
    line = "predict --config fitted.json --data rows.csv --out out.csv"
    assert "Pass -m FILE.py:FUNCTION" in run(f"{line} --function embedder=agents.py:embed").stderr
    assert "Pass --function embedder=FILE.py:FUNCTION" in run(f"{line} -m agents.py:team").stderr
    assert run(f"{line} -m agents.py:team --function embedder=agents.py:embed").exit_code == 0
    assert column("predicted_answer") == column("answer")

    Pedal([lambda _: "a", lambda _: "b"], min_confidence=1, escalate_to=lambda _: "c").save_config("cascade.json")
    line = "ask invoice --config cascade.json -m agents.py:team -m agents.py:strong"
    assert "Pass --escalate-to FILE.py:FUNCTION" in run(line).stderr
    assert run(f"{line} --escalate-to openai:gpt-4o").stdout == "billing\n"


def test_eval_prices_a_cascade_against_its_strong_model():
    prices = {"openai:small": {"input": 1, "output": 0}, "openai:large": {"input": 100, "output": 25}}
    Path("prices.json").write_text(json.dumps(prices))
    models = "-m openai:small -m openai:small --escalate-to openai:large --min-confidence 0.5"
    scored = run(f"eval {models} --data rows.csv --rows 4 --prices prices.json --json")
    costs = {method["method"]: 1e6 * method["cost"] for method in json.loads(scored.stdout)["methods"]}
    assert costs == pytest.approx({"greedy:1": 9, "greedy:2": 9, "greedy:3": 1000, "yours": 18})
    assert "<td>1.000</td>" in Path("runs/rows/report.html").read_text()
    assert "different prices" in run(f"eval {models} --data rows.csv --rows 4").stderr


def test_fit_a_cascade_on_questions_alone(provider):
    Path("asked.csv").write_text(
        "question\n" + "".join(f"{q}\n{q} is {q[::-1]}\n" for q in column("question", "rows.csv"))
    )
    Path("prices.json").write_text(json.dumps({f"openai:{n}": {"input": n, "output": n} for n in (1, 2, 100)}))
    line = "fit -m openai:1 -m openai:2 --escalate-to openai:100 --prices prices.json --data asked.csv --max-loss 0.2"
    assert run(line).exit_code == 0
    decision = Pedal.from_config("fitted.json").ask("An invoice")
    assert (decision.text, decision.cost < 100e-6) == ("billing", True)


def test_second_opinions_and_the_fields_that_must_agree():
    Path("bills.py").write_text("a = lambda _: {'total': 5, 'note': 'a'}\nb = lambda _: {'total': 5, 'note': 'b'}\n")
    Path("schema.json").write_text(json.dumps({"type": "object", "properties": {"total": {}, "note": {}}}))
    line = "predict -m bills.py:a --second-opinion bills.py:b --json-schema schema.json --data rows.csv --force"
    confidences = []
    for field in ("total", "note"):
        assert run(f"{line} --out out.csv --extract-answer {field}").exit_code == 0
        assert json.loads(column("predicted_answer")[0])["note"] == "a"
        confidences.append(float(column("confidence")[0]))
    assert confidences[0] > confidences[1]


def test_a_checker_holds_the_reply_to_the_prompt():
    Path("ferry.py").write_text("reply = lambda _: 'The ferry leaves at 15:00.'")
    asked = ["ask", "The ferry leaves at 14:00. When does it leave?", "-m", "ferry.py:reply"]
    assert "nothing informs it" in CliRunner().invoke(app, asked).stderr
    assert "Contradicted: The ferry" in CliRunner().invoke(app, [*asked, "--checker", "true"]).stderr


def test_a_file_cannot_name_code_to_run():
    Path("theirs.json").write_text(json.dumps({"version": 2, "kind": "pedal", "models": ["agents.py:team"]}))
    assert run("ask invoice --config theirs.json").exit_code == 1
    assert not Path("calls.log").exists()


@pytest.mark.parametrize("failure", [Failure("Slow down.", 429, {"Retry-After": 600}), Failure("Bad key.", 401)])
def test_predict_stops_at_a_providers_refusal_and_resumes(provider, failure):
    answer, line = provider.answer, f"predict {MINI} --data rows.csv --out out.csv"
    provider.answer = lambda sent: failure if "newj" in sent.history else answer(sent)
    stopped = run(line)
    assert (stopped.exit_code, failure.message in stopped.stderr, Path("out.csv").exists()) == (1, True, False)
    provider.answer, provider.requests = answer, []
    assert (run(line).exit_code, len(provider.requests)) == (0, 1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"ask Q {MINI}", "A call to a model failed. Error code: 401"),
        (f"ask Q {MINI} --raw", "for local models"),
        (f"tune {MINI} --data rows.csv", "needs local models"),
        (f"eval {MINI} -m agents.py:team --data rows.csv --methods ptoco", "only local models"),
        ("ask Q -m agents.py", "as FILE.py:FUNCTION"),
        ("ask Q -m agents.py:tean", "no attribute 'tean'"),
        ("ask Q -m absent.py:team", "No such file"),
        ("ask Q -m agents.py:team --function embeder=agents.py:embed", "Did you mean 'embedder'"),
    ],
)
def test_errors_are_one_line_that_names_the_cause(provider, line, message):
    provider.says(Failure("Bad key.", 401))
    result = run(line)
    assert (result.exit_code, message in result.stderr) == (1, True), result.stderr


@pytest.mark.filterwarnings("ignore")
def test_rows_with_passages_are_answered_where_the_default_checker_cannot_be_had(monkeypatch):
    def missing(pairs):
        raise MemberError("The checker cannot be loaded.")

    monkeypatch.setattr(Entailment, "_predict", staticmethod(missing))
    context = ["Each invoice is a matter for billing."]
    rows = [{"question": f"Who has invoice {n}?", "context": context, "answer": "billing"} for n in range(12)]
    Path("rows.json").write_text(json.dumps(rows))
    Pedal("openai:small", prompt="{context}\n\n{question}").save_config("rag.json")
    summary = json.loads(run("eval --config rag.json --data rows.json --json").stdout)
    assert [method["accuracy"]["value"] for method in summary["methods"]] == [100, 100]
    assert run("predict --config rag.json --data rows.json --out out.csv").exit_code == 0
    assert set(column("status")) == {"answered"}
