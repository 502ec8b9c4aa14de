"""Repeated calls, forced calls, and made-up arguments."""

import pytest
from llama_index.core.tools import FunctionTool

from ensembles import IncompleteOutputError, PToco
from ensembles.chat.messages import read_messages
from ensembles.deciding.tools.mentions import Mentions, leaves_out_a_number
from ensembles.members import FakeMember
from ensembles.reply import ToolCall
from llama_index.llms.ensembles import PedalLLM, PTocoLLM
from tests.agents.toolbox import TOOLS, call, called, ran, user
from tests.support.fakes import EXAMPLES

OSLO, PARIS = call("get_time", "Oslo"), call("get_time", "Paris")


def generate(calls, **options):
    return PToco([FakeMember("\n".join(calls))]).generate("Q", tools=TOOLS[:2], **options)


@pytest.mark.parametrize("choice", ["auto", "any"])
@pytest.mark.parametrize("max_tokens", [200, 2000])
def test_a_loop_of_calls_is_one_call(choice, max_tokens):
    reply = generate([OSLO] * 100, tool_choice=choice, max_tokens=max_tokens)
    assert (called(reply), reply.finish_reason) == ([("get_time", "Oslo")], "tool_calls")
    assert reply.usage.output_tokens < 11 * len(OSLO)


@pytest.mark.parametrize("times", [2, 5])
def test_a_call_that_is_meant_several_times_is_delivered_each_time(times):
    reply = generate([OSLO] * times + [PARIS], max_tokens=2000)
    assert called(reply) == [("get_time", "Oslo")] * times + [("get_time", "Paris")]
    assert len({made.id for made in reply.tool_calls}) == times + 1


def test_distinct_calls_survive_a_loop():
    assert called(generate([OSLO, PARIS] * 50, max_tokens=2000)) == [("get_time", "Oslo"), ("get_time", "Paris")]


def test_distinct_calls_that_are_cut_off_are_still_an_error():
    with pytest.raises(IncompleteOutputError):
        generate([OSLO, PARIS], tool_choice="any", max_tokens=len(OSLO) + 30)


@pytest.mark.parametrize(
    "make", [lambda member: PedalLLM(models=[member]), lambda member: PedalLLM(PTocoLLM(models=[member]), EXAMPLES)]
)
def test_llama_index_can_require_a_call(make):
    def get_time(city: str) -> str:
        """The time."""

    llm, tools = make(FakeMember({"Gladly.": 0.9, OSLO: 0.1})), [FunctionTool.from_defaults(get_time)]
    assert llm.chat_with_tools(tools, "In Oslo?").message.content == "Gladly."
    [selection] = llm.get_tool_calls_from_response(llm.chat_with_tools(tools, "In Oslo?", tool_required=True))
    assert selection.tool_kwargs == {"city": "Oslo"}


@pytest.mark.parametrize(
    ("value", "schema", "is_made_up"),
    [
        ("paris", {}, False),
        ("Paris, France", {}, False),
        ("Lyon", {}, True),
        ("", {}, True),
        ("東京", {}, False),
        ("2031-03-05", {}, False),
        (2, {}, False),
        (1200.0, {}, False),
        (0.15, {}, False),
        (120, {}, True),
        (10**400, {}, True),
        (18, {}, False),
        ("18:00", {}, False),
        (19, {}, True),
        (88, {}, False),
        (["Paris", "Lyon"], {}, True),
        ({"to": "Paris", "window": True}, {}, False),
        ("first", {"enum": ["first", "second"]}, False),
        ("first", {"$ref": "#/$defs/Class"}, False),
        ("EUR", {"default": "EUR"}, False),
        ("NOK", {"default": "EUR"}, True),
    ],
    ids=lambda value: str(value)[:12],
)
def test_made_up_arguments(value, schema, is_made_up):
    request = user("Two seats to Paris on 5 March 2031, for 1,200 less 15%, at six in the evening. 明日は東京へ")
    mentions = Mentions(read_messages([request, *ran("get_train", "Lyon", "Train 88")]))
    parameters = {"properties": {"needed": schema, "spare": {}}, "required": ["needed"]}
    parameters["$defs"] = {"Class": {"enum": ["first", "second"]}}
    made = ToolCall("", "book", {"needed": value, "spare": "Rome"})
    assert mentions.made_up(made, parameters) == (["needed"] if is_made_up else [])


def test_an_optional_argument_is_judged_apart_from_the_required():
    mentions, made = Mentions(read_messages("A train to Lyon")), ToolCall("1", "book", {"to": "Lyon", "seat": "aisle"})
    parameters = {"properties": {"to": {"type": "string"}, "seat": {"type": "string"}}, "required": ["to"]}
    assert (mentions.made_up(made, parameters), mentions.made_up(made, parameters, required=False)) == ([], ["seat"])


@pytest.mark.parametrize(
    ("request_", "arguments", "is_left_out"),
    [
        ("Vegan food until 11", {"diet": "vegan"}, True),
        ("Vegan food until 11 PM", {"until": "23:00"}, False),
        ("Lend 1,200 at 5%", {"sum": 1200, "rates": [0.05]}, False),
        ("Lend 1,200 at 5%", {"sum": 1200}, True),
        ("Vegan food", {}, False),
    ],
)
def test_a_number_that_the_call_leaves_out(request_, arguments, is_left_out):
    assert leaves_out_a_number(request_, [ToolCall("1", "act", arguments)]) is is_left_out
