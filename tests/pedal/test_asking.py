import json
import pickle

import pytest

from ensembles import ContextOverflowError, InvalidInputError, LowConfidenceError, Pedal, PToco
from ensembles.members import FakeMember, HuggingFaceMember
from tests.support.fakes import EXAMPLES, by_exemplar_set, call_text

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "string"}}, "required": ["a"]}
TOOL = {"name": "f", "parameters": SCHEMA}


def says(text, heard=None):
    def model(messages):
        if heard is not None:
            heard.append(messages)
        return text

    return model


def test_each_model_gives_one_candidate_and_confidence_is_the_share_of_votes():
    decision = Pedal([FakeMember("Lyon"), says("Paris"), PToco([FakeMember("paris")] * 2)]).ask("Capital?")
    assert (decision.candidates, decision.text.title()) == (["Lyon", "Paris", "paris"], "Paris")
    assert (decision.decided_by, decision.confidence, decision.calibrated) == ("majority", 2 / 3, False)


def test_exemplars_are_turns_between_the_system_prompts_and_the_conversation():
    heard = []
    conversation = [("system", "Be brief."), ("user", "Hi"), ("assistant", "Hello"), ("user", "1 + 1?")]
    pedal = Pedal(says("2", heard), EXAMPLES, system="Add.", n_shots=1)
    assert pedal.ask([{"role": role, "content": text} for role, text in conversation]).decided_by == "agreement"
    assert len({messages[1]["content"] for messages in heard}) == 3
    system, question, answer, *rest = [(message["role"], message["content"]) for message in heard[0]]
    assert (system, rest) == (("system", "Add.\n\nBe brief."), conversation[1:])
    assert {"question": question[1], "answer": answer[1]} in EXAMPLES


def test_the_prompt_is_filled_once_whether_by_variables_or_by_the_caller():
    heard = []
    pedal = Pedal(says("ok", heard), prompt="Text: {context}\n\n{question}")
    pedal.ask("Who {0}?", context="{question}")
    pedal.ask([{"role": "user", "content": "Text: {question}\n\nWho {0}?"}])
    pedal.ask_many([{"question": "Who {0}?", "context": "{question}"}])
    assert heard == [[{"role": "user", "content": "Text: {question}\n\nWho {0}?"}]] * 3


def test_values_are_compared_parsed_and_an_invalid_one_never_wins():
    replies = ['{"a": "x"}'] * 3 + ['{"a": 2}', '{"a": 1, "b": "k"}', '```json\n{"b":"k","a":1}\n```']
    decision = Pedal([says(reply) for reply in replies], json_schema=SCHEMA).ask("?")
    assert (decision.value, decision.confidence, len(decision.failures)) == ({"a": 1, "b": "k"}, 2 / 6, 3)


def test_calls_are_compared_by_name_and_arguments_and_shown_as_calls():
    members = [FakeMember(call_text("f", f'{{"a": {a}}}')) for a in (2, 1, 1)]
    examples = [{"question": "Seven", "answer": {"name": "f", "arguments": {"a": 7}}}]
    decision = Pedal(members, examples, n_prompts=1, n_shots=1).ask("One", tools=[TOOL])
    assert [(call.name, call.arguments) for call in decision.tool_calls] == [("f", {"a": 1})]
    assert (decision.text, decision.candidates[0]) == ("", '{"name": "f", "arguments": {"a": 2}}')
    assert call_text("f", '{"a": 7}') in members[0].prompts[0]


def test_a_doubtful_answer_is_raised_without_troubling_a_judge():
    heard = []
    with pytest.raises(LowConfidenceError, match=r"0\.50") as raised:
        Pedal([says("a"), says("b")], judge=says("1", heard), min_confidence=0.6).ask("?")
    assert (pickle.loads(pickle.dumps(raised.value)).decision.candidates, heard) == (["a", "b"], [])


async def test_only_doubtful_questions_are_escalated():
    async def stronger(messages):
        return f"sure of {messages[-1]['content']}"

    pedal = Pedal([says("a"), lambda messages: messages[-1]["content"]], min_confidence=1, escalate_to=stronger)
    for easy, hard in (pedal.ask_many("ab"[n] for n in (0, 1)), await pedal.aask_many(["a", "b"])):
        assert (easy.text, easy.decided_by) == ("a", "agreement")
        assert (hard.text, hard.decided_by, hard.confidence) == ("sure of b", "escalation", 0.5)
        assert hard.candidates[hard.selected] == "sure of b"
    nested = await pedal.replace(escalate_to=Pedal(FakeMember("c"))).aask("b")
    assert (nested.text, nested.confidence) == ("c", 1)


@pytest.mark.parametrize(
    ("kind", "fields", "said"),
    [
        ("APIError", {"status_code": 429}, "too many tokens this minute"),
        ("ThrottlingException", {}, "Too many tokens"),
        ("ReadTimeout", {}, "it took too long"),
    ],
)
def test_a_passing_failure_is_not_taken_for_a_prompt_that_is_too_long(kind, fields, said):
    def failure(error):
        def model(_):
            raise error

        return Pedal(model, min_confidence=0.5, escalate_to=says("a"), max_attempts=1).ask("?").errors[0]

    assert isinstance(failure(ValueError("The prompt is too long")), ContextOverflowError)
    passing = type(kind, (Exception,), fields)
    assert isinstance(failure(passing(said)), passing)


def test_one_bad_question_need_not_spoil_a_batch():
    good, bad = Pedal(says("a")).ask_many(["?", " "], return_exceptions=True)
    assert (good.text, type(bad)) == ("a", InvalidInputError)


@pytest.mark.parametrize("questions", ["Why?", {"question": "Why?", "context": "C"}, None])
def test_a_batch_is_a_list(questions):
    with pytest.raises(InvalidInputError, match="For one question, use ask"):
        Pedal(says("a")).ask_many(questions)


@pytest.mark.parametrize("name", ["max_tokens", "min_confidence", "system", "escalate_to", "temperature"])
def test_an_option_is_no_variable_unless_the_prompt_names_it(name):
    def echo(messages):
        return messages[-1]["content"]

    with pytest.raises(InvalidInputError, match=f"{name} is an option"):
        Pedal(echo).ask("Why?", **{name: 5})
    assert Pedal(echo, prompt=f"{{{name}}} {{question}}").ask("Cold?", **{name: 5}).text == "5 Cold?"


def test_the_text_layout_is_the_papers_method():
    member = by_exemplar_set(["a", "b", "b"])
    decision = Pedal(member, EXAMPLES, layout="text", extract_answer=str).ask("Why?", context="C")
    assert (decision.text, decision.decided_by) == ("b", "majority")
    assert "Context:\nC\n\nQuestion: Why?\nAnswer:" in member.prompts[0]


def test_a_file_gives_the_same_pedal_with_shared_members(tmp_path):
    member = HuggingFaceMember("org/a", dtype="bfloat16")
    pedal = Pedal([member, PToco([member, "org/b"], [2, 1])], EXAMPLES, "Add.", None, SCHEMA, 0.5, "org/c", seed=3)
    pedal.save_config(tmp_path / "p.json")
    loaded = Pedal.from_config(tmp_path / "p.json")
    assert loaded.fingerprint == pedal.fingerprint == pickle.loads(pickle.dumps(pedal)).fingerprint
    assert loaded.fingerprint != Pedal.from_config(tmp_path / "p.json", min_confidence=0.9).fingerprint
    assert loaded.models[0].ensemble.members[0] is loaded.models[1].ensemble.members[0]


def test_live_objects_must_be_passed_again(tmp_path):
    Pedal(says("a"), system="S").save_config(tmp_path / "p.json")
    with pytest.raises(InvalidInputError, match=r"Pass models=\.\.\. again"):
        Pedal.from_config(tmp_path / "p.json")
    assert Pedal.from_config(tmp_path / "p.json", models=lambda m: m[0]["content"]).ask("?").text == "S"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"version": 1, "members": ["org/a"]}, "use PToco.from_config"),
        ({"version": 99, "kind": "pedal"}, "Upgrade"),
        ({"version": 1, "kind": "pedal", "models": [{"kind": "local"}]}, "damaged"),
        ({"version": "1", "kind": "pedal", "models": [{"kind": "Local"}]}, "damaged.*models has the kind.*Local"),
        ({"kind": "pedal", "models": ["org/a"]}, "damaged.*version"),
    ],
)
def test_bad_files(tmp_path, content, message):
    (tmp_path / "p.json").write_text(json.dumps(content))
    with pytest.raises(InvalidInputError, match=message):
        Pedal.from_config(tmp_path / "p.json")


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        ({"models": []}, {}, "at least one model"),
        ({"models": 3}, {}, "A model is"),
        ({"models": says(None)}, {}, "must return text"),
        ({"escalate_to": says("a")}, {}, "Set that too"),
        ({"min_confidence": 80}, {}, "min_confidence"),
        ({"sytem": "S"}, {}, "Did you mean 'system'"),
        ({"example_prompt": "{question}{answer}"}, {}, 'layout="text"'),
        ({"prompt": "{examples}{question}"}, {}, "turns of their own"),
        ({"prompt": "{context}{question}"}, {}, "context"),
        ({"prompt": "Q: {question}"}, {"contxt": "C"}, "no place for"),
    ],
)
def test_bad_input(arguments, variables, message):
    with pytest.raises(InvalidInputError, match=message):
        Pedal(**{"models": says("a"), **arguments}).ask("?", **variables)


@pytest.mark.parametrize("layout", ["turns", "text"])
def test_exemplars_shrink_to_fit_the_window(layout):
    examples = [{"question": f"Example {n} " + "long " * 40, "answer": "a"} for n in range(3)]
    member = FakeMember(lambda prompt: str(prompt.count("Example")), window=450)
    pedal = Pedal(member, examples, n_prompts=1, layout=layout)
    assert [pedal.ask(question).text for question in ("?", "?" * 250)] == ["1", "0"]
    with pytest.raises(ContextOverflowError):
        pedal.ask("?" * 500)


def test_one_bad_option_fails_alone():
    good, bad = Pedal(FakeMember("a")).ask_many(["?", {"question": "?", "tools": 3}], return_exceptions=True)
    assert (good.text, type(bad)) == ("a", InvalidInputError)


def test_the_order_of_a_set_of_labels_does_not_matter():
    schema = {"type": "array", "items": {"enum": ["a", "b"]}}
    assert Pedal([says(["a", "b"]), says(["b", "a"])], json_schema=schema).ask("?").confidence == 1
