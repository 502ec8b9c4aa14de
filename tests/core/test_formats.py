"""Members that mark reasoning and write calls in their own ways, on templates made up for these tests."""

import json
import warnings

import pytest

from ensembles import InvalidToolCallError, PToco
from ensembles.members import FakeMember
from tests.support.fakes import call_text
from tests.support.scripted import ScriptedMember, byte_tokenizer

SPECIAL = ["<|go|>", "<|muse|>", "<|done|>", "<|lane|>", "<|text|>", "<|use|>", "<|with|>", "<|q|>", "[ID]"]
FIELDS = {
    "port": {"type": "string"},
    "days": {"type": "integer"},
    "unit": {"enum": ["m", "ft"]},
    "deep": {"type": "boolean"},
    "more": {"type": "object", "additionalProperties": True},
}
TOOLS = [
    {"name": "tide", "parameters": {"type": "object", "properties": FIELDS, "required": ["port"]}},
    {"name": "now"},
]


def template(answer="{{ m.content }}", call="", prompt=""):
    return (
        "{{ tools|tojson if tools }}{% for m in messages %}<|go|>{{ m.role }}:{% if m.tool_calls %}"
        "{% for call in m.tool_calls %}{% set c = call.function %}" + call + "{% endfor %}"
        "{% elif m.role == 'assistant' %}" + answer + "{% else %}{{ m.content }}{% endif %}</s>{% endfor %}"
        "{% if add_generation_prompt %}<|go|>assistant:" + prompt + "{% endif %}"
    )


def member(source, *replies, **options):
    return ScriptedMember(byte_tokenizer(source, SPECIAL), *replies, **options)


def reply_of(*members, prompt="Q", rule="prefix", **options):
    chunks = list(PToco(members, rule=rule).stream(prompt, **options))
    assert "".join(chunk.text for chunk in chunks) == chunks[-1].reply.text
    return chunks[-1].reply


def called(reply):
    return [(call.name, call.arguments) for call in reply.tool_calls]


def thinking(opening, closing, lead="", field="reasoning_content", **options):
    thought = f"{{% if m.{field} %}}{opening}{{{{ m.{field} }}}}{closing}{{% endif %}}"
    return template(thought + lead + "{{ m.content }}", **options)


LANES = thinking("<|lane|>inner<|text|>", "<|done|>", "<|lane|>outer<|text|>", "thinking")
THINKERS = {
    "control tokens": (thinking("<|muse|>", "<|done|>"), "<|muse|>hm [<|done|>{}"),
    "plain text": (thinking("[[notes]]", "[[reply]]"), "[[notes]]hm [[[reply]]{}"),
    "lanes": (LANES, "<|lane|>inner<|text|>hm [<|done|><|lane|>outer<|text|>{}"),
    "always open": (thinking("", "<|done|>"), "hm [<|done|>{}"),
}


@pytest.mark.parametrize("kind", THINKERS)
@pytest.mark.parametrize(("answer", "options"), [("Oslo", {}), ("[1]", {"json_schema": {"type": "array"}})])
def test_reasoning_is_kept_apart_and_read_back_in_the_members_own_markers(kind, answer, options):
    source, script = THINKERS[kind]
    reply = reply_of(thinker := member(source, script.format(answer)), **options)
    assert (reply.reasoning, reply.text, reply.finish_reason) == ("hm [", answer, "stop")
    assert thinker.written == script.format(answer)


@pytest.mark.parametrize("rule", ["prefix", "byte_mean"])
def test_members_with_different_markers_vote_on_the_same_bytes(rule):
    scripts = [(source, script.format("Oslo")) for source, script in list(THINKERS.values())[:3]]
    members = [member(*script) for script in scripts]
    reply = reply_of(*members, FakeMember("<think>hm [</think>Oslo"), rule=rule)
    assert (reply.reasoning, reply.text) == ("hm [", "Oslo")
    assert [each.written for each in members] == [script for _, script in scripts]


def test_a_thought_opened_by_the_prompt_in_its_own_marker():
    reply = reply_of(member(thinking("<|muse|>", "<|done|>", prompt="<|muse|>"), "hm<|done|>Oslo"))
    assert (reply.reasoning, reply.text) == ("hm", "Oslo")


def test_an_outvoted_thinker_reads_the_answer_in_its_answer_lane():
    thinker = member(LANES, "<|lane|>inner<|text|>hm", "<|lane|>outer<|text|>No")
    assert reply_of(FakeMember("No"), FakeMember("No"), thinker).text == "No"
    assert thinker.written == "<|lane|>outer<|text|>No"


def test_a_marker_spelt_by_another_member_is_only_text():
    thinker = member(THINKERS["control tokens"][0], "<|muse|>a<|done|>b")
    reply = PToco([FakeMember("<think>a<|done|>b</think>c"), thinker], weights=[2, 1]).generate("Q")
    assert (reply.reasoning, reply.text) == ("a<|done|>b", "c")


def test_markers_are_also_learned_from_the_tokenizer():
    declared = byte_tokenizer(template(), SPECIAL)
    declared.response_template = {"fields": {"reasoning_content": {"open": "<|muse|>", "close": "<|done|>"}}}
    paired = byte_tokenizer(template(), ["<x:think>", "</x:think>"])
    for tokenizer, script in ((declared, "<|muse|>hm<|done|>Oslo"), (paired, "<x:think>hm</x:think>Oslo")):
        reply = reply_of(ScriptedMember(tokenizer, script))
        assert (reply.reasoning, reply.text) == ("hm", "Oslo")


def test_only_reasoning_that_is_not_understood_is_warned_of():
    with pytest.warns(UserWarning, match="that odd marks its reasoning .* may show in answers"):
        reply_of(member("{% if deep_thinking %}Ponder.{% endif %}" + template(), "ok", name="odd"))
    with warnings.catch_warnings(action="error"):
        reply_of(member("Think before you answer. " + template(), "ok"), member(LANES, "ok"))


EACH = "{% for k, v in c.arguments.items() %}"
NAMED = template(call="<|use|>{{ c.name }}[ID]{{ call.id }}<|with|>{{ c.arguments|tojson }}")
TAGGED = template(
    call="<run {{ c.name }}>" + EACH + "<set {{ k }}>{{ v if v is string else v|tojson }}</set>{% endfor %}</run>"
)
QUOTED = (
    "{% macro show(v) %}{% if v is string %}<|q|>{{ v }}<|q|>{% elif v is number %}{{ v }}"
    "{% else %}[{% for i in v %}{{ show(i) }}{% endfor %}]{% endif %}{% endmacro %}"
) + template(call="<|use|>{{ c.name }}(" + EACH + "{{ k }}:{{ show(v) }}{{ ',' if not loop.last }}{% endfor %})")
BARE = template(
    call='{{ raise_exception("One!") if loop.index0 }}{"do": "{{ c.name }}", "on": {{ c.arguments|tojson }}}'
)
ARGUMENTS = {"days": 2, "port": 'Å "1"\n<', "deep": True, "more": {"a": ["b", 1]}, "unit": "ft"}
CALLERS = {
    "named": (NAMED, f"<|use|>tide<|with|>{json.dumps(ARGUMENTS)}<|use|>now[ID]a1<|with|>{{}}"),
    "tagged": (
        TAGGED,
        '<run tide><set days>2</set><set port>Å "1"\n<</set><set deep>True</set><set more>{"a": ["b", 1]}</set>'
        "<set unit>ft</set></run><run now></run>",
    ),
    "quoted": (
        QUOTED,
        '<|use|>tide(days:2,port:<|q|>Å "1"\n<<|q|>,deep:true,more:{a:[<|q|>b<|q|>,1]},unit:<|q|>ft<|q|>)<|use|>now()',
    ),
}


@pytest.mark.parametrize("kind", CALLERS)
@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize(("text", "choice"), [("", "any"), ("Wait. ", "auto")])
def test_members_that_share_a_format_call_in_it(kind, count, text, choice):
    source, script = CALLERS[kind]
    members = [member(source, text + script) for _ in range(count)]
    reply = reply_of(*members, tools=TOOLS, tool_choice=choice)
    assert (reply.text, called(reply)) == (text, [("tide", ARGUMENTS), ("now", {})])
    assert all(each.written == text + script and "<tool_call>" not in each.prompt for each in members)


@pytest.mark.parametrize("kind", CALLERS)
def test_a_call_that_is_cut_anywhere_is_whole_or_absent(kind):
    source, script = CALLERS[kind]
    ensemble = PToco([member(source, script)])
    seen = [called(ensemble.generate("Q", tools=TOOLS, max_tokens=limit)) for limit in range(12, 170, 13)]
    assert {len(calls) for calls in seen} >= {0, 2}
    assert all(calls == [("tide", ARGUMENTS), ("now", {})][: len(calls)] for calls in seen)


@pytest.mark.parametrize(
    ("source", "script", "arguments"),
    [
        (NAMED, '<|use|>tidy<|with|>{"town": 1}', {"port": ""}),
        (TAGGED, "<run tide><set port>7</set><set port>8</set></run>", {"port": "7"}),
        (TAGGED, "<run tide><set port>x</set><set unit>fathoms</set></run>", {"port": "x", "unit": "ft"}),
        (TAGGED, "<run tide></run>", {"port": ""}),
        (QUOTED, "<|use|>tide(port:<|q|>x", {"port": "x"}),
    ],
)
def test_the_grammar_holds_names_and_arguments_in_any_format(source, script, arguments):
    [(name, written)] = called(reply_of(member(source, script), tools=TOOLS))
    assert name == "tide"
    assert arguments.items() <= written.items()


def test_what_the_grammar_leaves_open_is_validated():
    tool = {"name": "tide", "parameters": {"properties": {"port": {"type": "string", "maxLength": 2}}}}
    with pytest.raises(InvalidToolCallError, match="too long"):
        reply_of(member(TAGGED, "<run tide><set port>Cork</set></run>"), tools=[tool])


def test_a_turn_of_calls_may_end_with_any_end_token():
    source = template(call="<|use|>{{ c.name }}{{ c.arguments|tojson }};{{ '<|done|>' if loop.last }}")
    for ending in ("", "<|done|>"):
        assert called(reply_of(member(source, "<|use|>now{};" + ending), tools=TOOLS)) == [("now", {})]


def test_a_call_takes_no_answer_lane():
    call = " for {{ c.name }}<|with|>{{ c.arguments|tojson }}"
    caller = member(thinking("<|muse|>", "<|done|>", "<|text|>", call=call), " for now<|with|>{}")
    assert called(reply_of(caller, tools=TOOLS)) == [("now", {})]
    assert caller.written == " for now<|with|>{}"


def test_a_format_without_a_tag_needs_a_tools_name_to_be_a_call():
    assert called(reply_of(member(BARE, '{"do": "now", "on": {}}'), tools=TOOLS)) == [("now", {})]
    assert reply_of(member(BARE, '{"do": "nothing"}'), tools=TOOLS).text == '{"do": "nothing"}'


def test_parallel_calls_reach_a_template_of_single_calls_one_by_one():
    calls = [{"id": port, "name": "tide", "arguments": {"port": port}} for port in "AB"]
    results = [{"role": "tool", "tool_call_id": port, "content": port.lower()} for port in "BA"]
    prompt = [{"role": "user", "content": "Q"}, {"role": "assistant", "tool_calls": calls}, *results]
    reply_of(single := member(BARE, "ok"), prompt=prompt, tools=TOOLS)
    turn = '<|go|>assistant:{{"do": "tide", "on": {{"port": "{}"}}}}</s><|go|>tool:{}</s>'
    assert single.prompt.endswith(turn.format("A", "a") + turn.format("B", "b") + "<|go|>assistant:")


def test_members_of_different_formats_are_told_the_shared_one():
    members = [member(source, call_text("now")) for source in (NAMED, TAGGED)]
    assert called(reply_of(*members, tools=TOOLS)) == [("now", {})]
    assert all("<tool_call>" in each.prompt for each in members)
