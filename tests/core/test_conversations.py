"""Results and their calls, turn ends, control spellings, the schema's line and continued turns."""

import datetime
import functools
import json
from pathlib import Path

import pytest
from tokenizers import AddedToken, normalizers

from ensembles import InvalidInputError, InvalidOutputError, InvalidToolCallError, PToco
from ensembles.chat.messages import read_messages
from ensembles.members import FakeMember
from ensembles.members.tokens.pretrained import load_vocabulary
from ensembles.ptoco.vote import END
from tests.support.fakes import call_text
from tests.support.scripted import ScriptedMember, byte_tokenizer

QUESTION = {"role": "user", "content": "Q"}
TURNS = (
    "{% for m in messages %}<|go|>{{ m.role }}:{{ m.content }}<|over|>{% endfor %}"
    "{% if add_generation_prompt %}<|go|>assistant:{% endif %}"
)
WITH_IDS = (
    "{{ tools|tojson if tools }}{% for m in messages %}{{ m.tool_call_id }}{{ m.name }}{{ m.content }}"
    "{% for c in m.tool_calls %}<|go|>{{ c.function.name }}{{ c.function.arguments|tojson }}{{ c.id }}{% endfor %}"
    "<|over|>{% endfor %}"
)


def member(template, *replies, **options):
    return ScriptedMember(byte_tokenizer(template, ["<|go|>", "<|over|>"], ["[TURN]"]), *replies, **options)


def calls(*ids):
    return {"role": "assistant", "tool_calls": [{"id": each, "name": f"f{each}"} for each in ids]}


def result(content, call_id=None, **more):
    return {"role": "tool", "content": content, "tool_call_id": call_id, **more}


def prompt_of(member, messages, **options):
    return member.tokenizer.decode(PToco([member]).tokenize(messages, **options))


@pytest.mark.parametrize(
    ("messages", "order"),
    [
        ([calls("a", "b"), result("B", "b"), result("A", "a")], "ab A B"),
        ([calls("a", "b"), result("A"), result("B")], "ab A B"),
        ([calls("a", "b"), result("B"), result("A", "a")], "ab A B"),
        ([calls("a", "b"), result("B", name="fb"), result("A", name="fa")], "ab A B"),
        ([calls("a", "b"), result("B", "b")], "ba B"),
        ([calls("a"), calls("b"), result("B", "b"), result("A", "a")], "a A b B"),
        ([calls("a", "a"), result("1", "a"), result("2", "a"), calls("a"), result("3", "a")], "aa 1 2 a 3"),
        ([result("orphan", "z"), QUESTION], "orphan Q"),
    ],
)
def test_results_follow_their_calls(messages, order):
    assert " ".join(m.content or "".join(c.id for c in m.tool_calls) for m in read_messages(messages)) == order


def test_ids_reach_the_template_and_are_replaced_only_if_it_refuses_them():
    messages = [QUESTION, calls("a"), result("A", "a")]
    assert prompt_of(member(WITH_IDS), messages).endswith("<|go|>fa{}a<|over|>afaA<|over|>")
    strict = "{{ raise_exception('Nine!') if messages[-1].tool_call_id|default('123456789')|length != 9 }}" + WITH_IDS
    assert prompt_of(member(strict), messages).endswith("<|go|>fa{}call00000<|over|>call00000faA<|over|>")


@pytest.mark.parametrize(
    ("template", "end"),
    [(TURNS, "<|over|>"), ("{% for m in messages %}[TURN]{{ m.content }}\n{% endfor %}", "[TURN]")],
    ids=["ends a turn", "begins the next"],
)
def test_the_templates_turn_end_ends_a_reply_although_it_is_not_the_eos_token(template, end):
    runaway = member(template, f"Oslo{end} and so on")
    reply = PToco([runaway]).generate("Q")
    assert (reply.text, reply.finish_reason, runaway.written) == ("Oslo", "stop", "Oslo")
    assert runaway.vocabulary.end_token == runaway.tokenizer.convert_tokens_to_ids(end)
    assert runaway.tokenizer.eos_token_id in runaway.vocabulary.end_tokens


def test_a_stop_string_may_name_a_control_token():
    assert PToco([member(TURNS, "a<s>b")]).generate("Q", stop="<s>", trace=True).trace[-1].ballots == [{END: 1.0}]


def test_a_template_that_only_the_processor_has_is_found(tmp_path):
    byte_tokenizer(None).save_pretrained(tmp_path)
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": TURNS}))
    assert load_vocabulary(str(tmp_path), str(tmp_path)).template == TURNS


SWITCHED = "{% if '/quiet' in messages[0].content %}QUIET{% endif %}" + TURNS.replace(
    "m.content", "m.content.replace('/quiet', '')"
)


def test_a_switch_that_the_template_takes_from_the_system_turn_works():
    text = prompt_of(member(SWITCHED), [{"role": "system", "content": "Be brief./quiet"}, QUESTION])
    assert text == "QUIET<|go|>system:Be brief.<|over|><|go|>user:Q<|over|><|go|>assistant:"


def test_a_result_that_the_template_would_drop_is_spelt_out():
    picky = WITH_IDS.replace("in messages", "in messages if m.role != 'tool' or m.tool_call_id == 'callprobe'")
    assert "<tool_response>\n06:40" in prompt_of(member(picky), [QUESTION, result("06:40")], tools=[{"name": "f"}])


PLACES = {
    "call id": lambda text: ([QUESTION, calls(text), result("A", text)], {}),
    "stray result": lambda text: ([QUESTION, calls(), result("A", text, name=text)], {"tools": [{"name": "f"}]}),
    "path in a tool": lambda text: ("Q", {"tools": [{"name": "f", "parameters": {"default": Path(text)}}]}),
    "path in a schema": lambda text: ("Q", {"json_schema": {"default": Path(text)}}),
    "schema prompt": lambda text: ("Q", {"json_schema": {}, "schema_prompt": text}),
    "continued turn": lambda text: (
        [QUESTION, {"role": "assistant", "content": text}],
        {"continue_final_message": True},
    ),
}


def reserved_in(member, messages, **options):
    return [token for token in PToco([member]).tokenize(messages, **options) if token >= 256]


@pytest.mark.parametrize("place", PLACES)
def test_a_control_spelling_stays_text_wherever_it_stands(place):
    (clean, clean_options), (dirty, options) = PLACES[place]("x"), PLACES[place]("<|over|>")
    reader = member(WITH_IDS)
    assert reserved_in(reader, dirty, **options) == reserved_in(reader, clean, **clean_options)
    assert prompt_of(reader, dirty, **options).count("<|over|>") > prompt_of(reader, clean, **clean_options).count(
        "<|over|>"
    )


@pytest.mark.parametrize(
    ("template", "texts"),
    [
        (SWITCHED, ["<|ov/quieter|>"]),
        ("{% for m in messages %}{{ m.content }}{% endfor %}", ["<|ov", "er|>"]),
        ("[TURN]" + TURNS, ["[TURN]"]),
    ],
    ids=["edited together", "joined", "not flagged as special"],
)
def test_a_template_cannot_make_a_control_token_of_users_text(template, texts):
    dirty, clean = ([{"role": "user", "content": text} for text in each] for each in (texts, "x" * len(texts)))
    assert reserved_in(member(template), dirty) == reserved_in(member(template), clean)


def test_a_normalizer_cannot_either():
    tokenizer = byte_tokenizer(TURNS)
    tokenizer.backend_tokenizer.normalizer = normalizers.NFKC()
    tokenizer.add_tokens([AddedToken("<|over|>", normalized=True)])
    wide = "\uff1c|over|\uff1e"
    assert len(tokenizer.encode(wide)) == 1
    assert reserved_in(ScriptedMember(tokenizer), wide) == reserved_in(ScriptedMember(tokenizer), "x")


def test_nor_can_documents_among_the_template_options():
    readers = [
        member("{{ documents }}" + TURNS, template_options={"documents": [{"text": text}]}) for text in ("<|go|>", "x")
    ]
    assert reserved_in(readers[0], "Q") == reserved_in(readers[1], "Q")


@pytest.mark.parametrize(
    "call",
    [
        {"name": "\ud800"},
        {"name": 3},
        {"name": "f", "id": "\ud800"},
        {"name": "f", "arguments": {datetime.date.min: 1}},
        {"name": "f", "arguments": functools.reduce(lambda inner, _: {"a": inner}, range(700), {})},
    ],
)
def test_a_bad_call_in_the_history_is_refused(call):
    with pytest.raises(InvalidInputError):
        PToco([FakeMember("ok")]).generate([QUESTION, {"role": "assistant", "tool_calls": [call]}])


@pytest.mark.parametrize(
    ("wording", "system"),
    [
        (None, 'system:\nGive your answer as JSON that follows this schema:\n{"type": "integer"}\n'),
        ("", ""),
        ("Use {braces} and {schema}.", 'system:\nUse {braces} and {"type": "integer"}.\n'),
    ],
)
def test_the_line_about_the_schema(wording, system):
    ensemble = PToco([fake := FakeMember("7")])
    assert ensemble.generate("Q", json_schema={"type": "integer"}, schema_prompt=wording).text == "7"
    ensemble.generate("Q", schema_prompt=wording)
    assert fake.prompts == [f"{system}user:\nQ\nassistant:\n", "user:\nQ\nassistant:\n"]


def test_any_object_is_asked_for_without_showing_a_key_to_copy():
    PToco([fake := FakeMember("{}")]).generate("Q", json_schema={"type": "object"})
    assert fake.prompts == ["system:\nGive your answer as a JSON object.\nuser:\nQ\nassistant:\n"]


UNIQUE = {"type": "array", "uniqueItems": True}


def test_a_reply_that_breaks_its_schema_is_an_error():
    assert PToco([FakeMember("[1, 2]")]).generate("Q", json_schema=UNIQUE).text == "[1, 2]"
    with pytest.raises(InvalidOutputError, match=r"unique.*\[1, 1\]"):
        PToco([FakeMember("[1, 1]")]).generate("Q", json_schema=UNIQUE)


def test_a_call_that_breaks_its_schema_is_set_apart():
    text = "Now. " + "\n".join(call_text("tag", f'{{"tags": [1, {n}]}}') for n in (1, 2))
    with pytest.raises(InvalidToolCallError, match=r"'tag'.*unique") as caught:
        PToco([FakeMember(text)]).generate("Q", tools=[{"name": "tag", "parameters": {"properties": {"tags": UNIQUE}}}])
    reply, [invalid] = caught.value.reply, caught.value.invalid_calls
    assert (reply.text, [call.arguments for call in reply.tool_calls]) == ("Now. ", [{"tags": [1, 2]}])
    assert (invalid.name, invalid.arguments) == ("tag", '{"tags": [1, 1]}')


def going_on(text):
    return {"prompt": [QUESTION, {"role": "assistant", "content": text}], "continue_final_message": True}


@pytest.mark.parametrize(
    ("template", "prompt"),
    [(TURNS, "<|go|>user:Q<|over|><|go|>assistant:It is "), (None, "User: Q\n\nAssistant: It is ")],
)
def test_a_final_turn_is_continued(template, prompt):
    reply = PToco([writer := member(template, "<think>Oslo")]).generate(**going_on("It is "))
    assert (writer.prompt, reply.text) == (prompt, "<think>Oslo")


def test_an_unfinished_thought_is_continued_as_reasoning():
    reply = PToco([FakeMember(" so</think>Oslo")]).generate(**going_on("<think>Hm,"))
    assert (reply.reasoning, reply.text) == ("Hm, so", "Oslo")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt": "Q"}, "end on the assistant's text"),
        ({"prompt": "Q", "raw": True}, "end on the assistant's text"),
        ({"prompt": [QUESTION, calls("a")]}, "end on the assistant's text"),
        ({"json_schema": {}}, "cannot go with"),
        ({"tools": [{"name": "f"}], "tool_choice": "f"}, "cannot go with"),
    ],
)
def test_what_cannot_be_continued_is_refused(options, message):
    with pytest.raises(InvalidInputError, match=message):
        PToco([FakeMember("")]).generate(**going_on("It is") | options)
