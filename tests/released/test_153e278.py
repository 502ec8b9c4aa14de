"""What release 153e278 promised. The files in the folder of that name were written by it, and never change."""

import shutil
from pathlib import Path

import pytest

import langchain_ensembles
from ensembles import PToco
from ensembles.evaluation import evaluate, load_task, tune
from ensembles.members import FakeMember, HuggingFaceMember, LlamaCppMember, VLLMMember
from ensembles.members.base import Member, Prediction
from llama_index.llms import ensembles as llama_index_ensembles
from tests.released.checks import missing_flags, missing_names, read, same_methods, saved_again
from tests.support.fakes import EXAMPLES

STORED = Path(__file__).parent / "153e278"
NAMES = {
    "ensembles": "PToco Chunk Reply ToolCall Usage EnsembleError InvalidInputError ContextOverflowError MemberError "
    "MemberUnavailableError IncompleteOutputError QueueFullError RequestTimeoutError",
    "ensembles.evaluation": "evaluate load_task tune",
    "ensembles.members": "FakeMember HuggingFaceMember LlamaCppMember VLLMMember",
    "ensembles.members.base": "Member Query Prediction",
    "langchain_ensembles": "ChatPToco PTocoLLM PedalChain",
    "llama_index.llms.ensembles": "PTocoLLM PedalLLM PedalSynthesizer",
}
_DATA = "--task --data --exemplars --rows --shots --chat --max-tokens --data-seed --question-column --answer-column"
FLAGS = {
    "ask": "-m --model --config -w --weight --max-tokens --temperature --seed --stop --raw --trace",
    "eval": f"-m --model --config -w --weight {_DATA} --methods --seeds --prompts --out --json",
    "tune": f"-m --model --config {_DATA} --out --force",
}
VOTE = {"weights": [1, 2], "top_k": 3, "threshold": 0.1, "softmax_temperature": 0.9}
ENGINE = {"rule": "prefix", "drafts": False, "max_running": 2, "max_queue": 3, "on_member_error": "continue"}
CALL = {"max_tokens": 9, "stop": "!", "raw": False, "temperature": 0, "seed": 1, "timeout": 60, "trace": True}
TOOLS = {"tools": [{"name": "f"}], "tool_choice": "none", "parallel_tool_calls": False, "json_schema": None}
PEDAL = {
    "method": "pedal",
    "n_prompts": 2,
    "n_shots": 2,
    "seed": 1,
    "extract_answer": str,
    "early_stop": True,
    "rotate_judge": True,
    "temperature": None,
    "prompt": "{examples}\n{context}\n{question}",
    "example_prompt": "{question} {answer}",
    "example_separator": "\n",
    "selection_prompt": "{candidates}",
    "stop": ["!"],
    "max_attempts": 1,
}


def pair():
    return [FakeMember("ok!", name="a"), FakeMember("ok!", name="b")]


@pytest.mark.parametrize("module", NAMES)
def test_names_and_import_paths(module):
    assert not missing_names(module, NAMES[module])


@pytest.mark.parametrize("command", FLAGS)
def test_flags(command):
    assert not missing_flags(command, FLAGS[command])


async def test_the_ensemble():
    members, call = pair(), CALL | TOOLS
    with PToco(members, *VOTE.values(), **ENGINE) as ensemble:
        reply = ensemble.generate(prompt="Q", **call)
        assert (reply.text, reply.reasoning, reply.tool_calls, reply.finish_reason) == ("ok", "", [], "stop")
        assert (reply.agreement, reply.dropped, len(reply.trace), reply.usage.total_tokens) == (1, [], 3, 25)
        assert {"finish_reason", "agreement", "members", "dropped", "trace"} == reply.metadata().keys()
        assert list(ensemble.stream("Q", **call))[-1].reply == await ensemble.agenerate("Q", **call) == reply
        assert [chunk.reply async for chunk in ensemble.astream("Q", **call)][-1] == reply
        assert ensemble.generate_many(prompts=["Q"], return_exceptions=True, **call) == [reply]
        assert await ensemble.agenerate_many(prompts=["Q"], return_exceptions=True, **call) == [reply]
        assert ensemble.tokenize("Q", raw=True) == [81]
        assert ensemble.members == tuple(members)
        assert (ensemble.name, ensemble.window, ensemble.batch_window) == ("a + b", 8192, 3)
        assert ensemble.subset(indices=[1], top_k=2).members == (members[1],)
    assert ensemble.vote_options == {**VOTE, "rule": "prefix", "on_member_error": "continue"}
    assert list(PToco(models=members).vote_options.values()) == [None, 5, 0.05, 1.0, "prefix", "raise"]


def test_the_members():
    load = {"device": "cpu", "dtype": "float32", "revision": "r", "trust_remote_code": True, "quantization": "int8"}
    load |= {"tokenizer": "t", "cache_bytes": 9, "template_options": {"a": 1}}
    member = HuggingFaceMember(model="m", pack_weights=True, quantization_config=None, **load)
    assert member.config() == {"kind": "huggingface", "model": "m", **load}
    server = {"url": "http://127.0.0.1:1", "tokenizer": "t", "api_key_env": "KEY", "template_options": {"a": 1}}
    server |= {"run_ahead": 2, "connections": 2, "timeout": 2, "retry_for": 2}
    assert LlamaCppMember(api_key="k", **server).config() == {"kind": "llamacpp", **server}
    server |= {"model": "m", "max_logprobs": 9}
    assert VLLMMember(api_key="k", **server).config() == {"kind": "vllm", **server}
    fake = FakeMember(reply="ok", tokens=["ok"], name="n", window=9)
    assert (PToco([fake]).generate("Q", raw=True).usage.output_tokens, fake.prompts) == (1, ["Q"])


def test_a_member_of_ones_own_which_may_ask_to_be_asked_again():
    class Own(Member):
        window, asked = 99, 0

        def _load_vocabulary(self):
            return FakeMember("").vocabulary

        def predict(self, queries, core_share=1.0):
            self.asked += 1
            return [Prediction([[(query.tokens[-1] + 1, 1.0)]]) if self.asked % 2 else None for query in queries]

    assert PToco([Own("own")]).generate("a", raw=True, max_tokens=3).text == "bcd"


def test_the_adapters():
    options = VOTE | ENGINE | CALL
    chat = langchain_ensembles.ChatPToco(pair(), streaming=True, **options)
    index = llama_index_ensembles.PTocoLLM(models=pair(), **options)
    assert chat.invoke("Q").text == index.complete("Q").text == "ok"
    assert langchain_ensembles.PTocoLLM(ensemble=chat.ensemble, **CALL).invoke("Q") == "ok"
    assert (chat.max_tokens, index.stop, index.count_tokens("Q")) == (9, ["!"], 22)

    chain = langchain_ensembles.PedalChain(llm=chat, examples=EXAMPLES, judge=chat, **PEDAL)
    details = chain.invoke({"question": "Q", "context": "C"}).response_metadata["pedal"]
    expected = {"candidates": ["ok", "ok"], "selected": 0, "decided_by": "agreement", "failures": []}
    assert details.items() >= {**expected, "finish_reason": "stop"}.items()
    assert (chain.llm, chain.judge) == (chat, chat)
    synthesizer = llama_index_ensembles.PedalSynthesizer(llm=index, examples=EXAMPLES, judge=index, **PEDAL)
    assert synthesizer.get_response("Q", ["C"]) == "ok"
    wrapped = llama_index_ensembles.PedalLLM(llm=index, examples=EXAMPLES, judge=index, **PEDAL | {"prompt": None})
    assert (wrapped.complete("Q").text, wrapped.llm, wrapped.judge) == ("ok", index, index)


def test_evaluating_and_tuning(tmp_path):
    (tmp_path / "rows.csv").write_text("q,a\n" + "".join(f"Q{n},ok\n" for n in range(20)))
    columns = {"question_column": "q", "answer_column": "a"}
    task = load_task(name=None, data=tmp_path / "rows.csv", exemplars=None, rows=10, seed=1, **columns)
    shared = {"ensemble": PToco(pair()), "task": task, "n_shots": 2, "chat": True, "max_tokens": 4, "progress": print}
    results = evaluate(methods=["ptoco"], seeds=1, n_prompts=2, out=tmp_path / "out", **shared)
    assert [summary.accuracy.value for summary in results.summaries] == [100] * 3
    assert (results.records["greedy:1"][0].text, results.verdict[:15]) == ("ok!", "No method beats")
    assert tune(**shared).ensemble.name == "a"


def test_its_ensemble_file_opens_whole(tmp_path):
    opened = PToco.from_config(path=STORED / "ensemble.json", trust_remote_code=False)
    assert saved_again(opened, tmp_path) == read(STORED / "ensemble.json")


def test_its_eval_folder_resumes_without_running_a_model(tmp_path):
    folder, ensemble = shutil.copytree(STORED / "eval", tmp_path / "eval"), PToco(["org/a", "org/b"], [2, 1])
    results = evaluate(ensemble, load_task("add-2", rows=4), ["ptoco", "majority:1"], out=folder)
    assert same_methods(results, STORED / "eval/summary.json")
