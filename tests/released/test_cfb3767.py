"""What release cfb3767 added. The files in the folder of that name were written by it, and never change."""

import shutil
from pathlib import Path

import openai
import pytest

import langchain_ensembles
from ensembles import LowConfidenceError, Pedal, PToco
from ensembles.evaluation import evaluate, load_task
from ensembles.members import FakeMember, GGUFMember, HuggingFaceMember
from llama_index.llms import ensembles as llama_index_ensembles
from tests.released import scripted
from tests.released.checks import missing_flags, missing_names, read, same_methods, saved_again
from tests.support.fakes import EXAMPLES
from tests.support.serving import asking, serving

STORED = Path(__file__).parent / "cfb3767"
NAMES = {
    "ensembles": "Pedal Decision LowConfidenceError InvalidOutputError InvalidToolCallError",
    "ensembles.members": "GGUFMember",
    "langchain_ensembles": "ChatPedal",
}
_ASKING = "--system --prompt --json-schema --tools --tool-choice --scorer"
FLAGS = {
    "ask": "--var",
    "eval": _ASKING,
    "tune": _ASKING,
    "fit": f"-m --model --config --data {_ASKING} --max-tokens --question-column --answer-column --exemplars --shots "
    "--holdout --max-tried --embedder --nearest --no-nearest --seed --out --force --json",
    "serve": "-m --model --config -w --weight --host --port --api-key --name --max-tokens --max-running --max-queue "
    "--timeout --grace",
}
CALL = {"top_p": 0.9, "min_p": 0.1, "repetition_penalty": 1.1, "presence_penalty": 0.1, "frequency_penalty": 0.1}
CALL |= {"logprobs": True, "top_logprobs": 1, "schema_prompt": "{schema}"}
PEDAL = {"examples": EXAMPLES, "system": "S", "prompt": "{question}", "json_schema": None, "min_confidence": 0.5}
PEDAL |= {"escalate_to": scripted.polite, "judge": scripted.polite, "max_tokens": 9, "layout": "turns"}
PEDAL |= {"method": "pedal", "n_prompts": 2, "n_shots": 2, "seed": 1, "extract_answer": str, "early_stop": False}
PEDAL |= {"rotate_judge": True, "selection_prompt": "{candidates}", "stop": ["!"], "max_attempts": 1}
REPORT = (
    "verdict notes rows scorer baseline fitted gain kept_baseline voters cheaper auroc calibration_error "
    "confident_half thresholds calibration coverage reported"
)
METRICS = "requests_total jobs first_text_seconds request_seconds tokens_total cache_tokens dropped_total agreement"


@pytest.mark.parametrize("module", NAMES)
def test_names(module):
    assert not missing_names(module, NAMES[module])


@pytest.mark.parametrize("command", FLAGS)
def test_flags(command):
    assert not missing_flags(command, FLAGS[command])


async def test_the_ensemble():
    ensemble, stages = PToco([FakeMember("ok")]), []
    assert ensemble.load(progress=lambda *stage: stages.append(stage)) is ensemble
    assert stages[-1][1:] == (1, 1)
    first, _ = ensemble.generate("Q", continue_final_message=False, **CALL).logprobs
    assert first.keys() >= {"token", "logprob", "bytes", "top_logprobs"}
    scores = ensemble.score(prompt="Q", continuations=["ok"], end=True, timeout=60)
    assert scores == await ensemble.ascore(prompt="Q", continuations=["ok"], end=True, timeout=60)
    assert (scores[0][0].logprob, scores[0][0].tokens) == (0, 3)


def test_the_members():
    options = {"quantization": "Q8_0", "revision": "r", "gpu_layers": 1, "cache_tokens": 9, "threads": 1}
    options |= {"model": "org/m", "template_options": {"a": 1}}
    assert GGUFMember(**options).config() == {"kind": "gguf", **options}
    assert GGUFMember.from_ollama(name="m:1b", threads=1).config()["threads"] == 1
    assert [type(member) for member in PToco(["a.gguf", "org/b"]).members] == [GGUFMember, HuggingFaceMember]


async def test_the_pedal():
    tools = {"tools": None, "json_schema": None, "tool_choice": None}
    with Pedal(models=FakeMember("ok"), tools=None, tool_choice=None, parallel_tool_calls=None, **PEDAL) as pedal:
        decision = pedal.load(progress=None).ask(question="Q", **tools)
        assert (decision.text, decision.value, decision.tool_calls, decision.finish_reason) == ("ok", None, [], "stop")
        assert (decision.confidence, decision.calibrated, decision.decided_by) == (1, False, "agreement")
        assert (decision.candidates, decision.selected, decision.failures) == (["ok", "ok"], 0, [])
        assert decision.usage.output_tokens == 4
        assert await pedal.aask(question="Q", **tools) == decision
        assert pedal.ask_many(questions=[{"question": "Q"}], return_exceptions=True, **tools) == [decision]
        assert await pedal.aask_many(questions=["Q"], return_exceptions=True, **tools) == [decision]
        assert pedal.replace(n_prompts=3).ask("Q").candidates == ["ok"] * 3
    split = [FakeMember("a"), FakeMember("a"), FakeMember("b")]
    assert Pedal(split, None, "S", "{context}", None, 1, scripted.polite).ask(context="C").decided_by == "escalation"
    with pytest.raises(LowConfidenceError) as raised:
        Pedal(split, min_confidence=1).ask("Q")
    assert raised.value.decision.text == "a"


def test_the_adapters():
    for kind in (langchain_ensembles.ChatPToco, langchain_ensembles.PTocoLLM, llama_index_ensembles.PTocoLLM):
        assert kind(models=[FakeMember("ok")], **CALL).top_p == 0.9
    pedal = Pedal(scripted.polite)
    fitted = {"config_file": STORED / "nearest.json", "models": [scripted.polite], "embedder": scripted.embed}
    for options, text in (({"pedal": pedal}, "ok"), (fitted, "loan")):
        for kind in (langchain_ensembles.ChatPedal, langchain_ensembles.PedalChain):
            message = kind(**options).invoke("my rate #103")
            assert (message.text, message.response_metadata.keys() >= {"confidence", "pedal"}) == (text, True)
        assert llama_index_ensembles.PedalLLM(**options).complete("my rate #103").text == text
        assert llama_index_ensembles.PedalSynthesizer(**options).get_response("my rate #103", ["my rate"]) == text
    assert langchain_ensembles.ChatPedal(models=[FakeMember("ok")], **PEDAL).invoke("Q").text == "ok"
    assert llama_index_ensembles.PedalLLM(models=[FakeMember("ok")], **PEDAL).complete("Q").text == "ok"


def test_the_servers_own_fields():
    with serving(PToco([FakeMember("ok")])) as api:
        extra = {"min_p": 0.1, "repetition_penalty": 1.1, "continue_final_message": False}
        (choice,) = api.chat.create(**asking(), extra_body=extra).choices
        assert (choice.message.content, choice.agreement, choice.dropped) == ("ok", 1, [])
        page = api.http.get("/metrics").text
        assert not [name for name in METRICS.split() if f"# HELP ensembles_{name} " not in page]
    with serving(Pedal(scripted.polite, prompt="{context}: {question}")) as api:
        (choice,) = api.chat.create(**asking(), extra_body={"variables": {"context": "C"}}).choices
        assert (choice.confidence, choice.calibrated, choice.decided_by) == (0.5, False, "only_candidate")
        assert api.metric("confidence_count") == 1
        with pytest.raises(openai.BadRequestError) as raised:
            api.chat.create(**asking(n=2))
        assert (raised.value.code, raised.value.param) == ("unsupported_parameter", "n")


def test_its_ensemble_file_opens_whole(tmp_path):
    opened = PToco.from_config(path=STORED / "ensemble.json", trust_remote_code=False)
    assert saved_again(opened, tmp_path) == read(STORED / "ensemble.json")


@pytest.mark.parametrize("name", ["pedal", "objects"])
def test_its_pedal_files_open_whole(name, tmp_path):
    stored = read(STORED / f"{name}.json")
    again = saved_again(Pedal.from_config(path=STORED / f"{name}.json", trust_remote_code=False), tmp_path)
    fit, old_fit = again.pop("fit", {}), stored.pop("fit", {})
    assert again.items() >= (stored | {"version": 3}).items()
    assert all(fit[key] == old_fit[key] for key in ("rows", "fixed", "labels", "report") if old_fit)


def decides_as_stored(pedal, name):
    stored = read(STORED / "decisions.json")[name]
    decided = [[decision.text, pytest.approx(decision.confidence)] for decision in pedal.ask_many(stored)]
    return decided == list(stored.values())


@pytest.mark.parametrize("name", ["labels", "nearest", "numbers", "objects"])
def test_its_fits_decide_as_they_did(name):
    live = {"models": [scripted.polite] if name == "nearest" else scripted.models()}
    live |= {"embedder": scripted.embed} if name in ("labels", "nearest") else {}
    assert decides_as_stored(Pedal.from_config(STORED / f"{name}.json", **live), name)


def test_its_fit_resumes_without_running_a_model(tmp_path):
    member, rows = scripted.models()[0], [scripted.ticket(n) for n in range(30)]
    how = {"scorer": None, "holdout": 0.3, "embedder": None, "nearest": True, "max_tried": 20, "progress": print}
    journal = shutil.copy(STORED / "fit.jsonl", tmp_path)
    report = Pedal(member, system="Name the queue.").fit(rows=rows, journal=journal, **how).report
    assert (member.prompts, set(REPORT.split()) - report.keys()) == ([], set())


def test_its_eval_folder_resumes_without_running_a_model(tmp_path):
    deployed = {"system": "Extract.", "prompt": "> {question}", "json_schema": scripted.TRIP}
    task = load_task(data=STORED / "rows.jsonl", rows=3, tools=None, tool_choice=None, scorer=None, **deployed)
    results = evaluate(PToco(["org/a", "org/b"]), task, out=shutil.copytree(STORED / "eval", tmp_path / "eval"))
    assert same_methods(results, STORED / "eval/summary.json")
