"""That a list of tools never hides the one that a step needs."""

import pytest

from ensembles import Pedal
from ensembles.members import FakeMember
from tests.agents.toolbox import CITY, SUBJECTS, TOOLS, call, called, embed, ran, shown, user

OTHERS = [{"name": f"get_other{n}", "description": f"The other {n}.", "parameters": CITY} for n in range(20)]
SAID = {"role": "assistant", "content": "Here it is."}
POLICY = {"role": "system", "content": "Offer a hotel and a taxi to every guest. " * 30}


def offered(question, tools=TOOLS, reply=lambda names: "No.", **options):
    """The decision of a function under shortlists, and each list that it was shown."""

    def model(messages, tools=()):
        lists.append([tool.get("name", tool.get("type")) for tool in tools])
        return reply(lists[-1])

    lists = []
    return Pedal(model, **{"shortlist": True, "tool_embedder": embed, **options}).ask(question, tools), lists


def first_list(question, tools):
    member = FakeMember("No.", window=2**15)
    Pedal(member, tool_embedder=embed).ask(question, tools)
    return [name.removeprefix("get_") for name in shown(member.prompts[0])]


@pytest.mark.parametrize(
    "messages",
    [
        [user("Hello"), SAID, user("The ferry in Oslo?")],
        [user("The ferry in Oslo?"), *ran("get_ferry", "Oslo")],
        [POLICY, user("The ferry in Oslo?")],
    ],
)
def test_a_conversation_with_a_dozen_tools_is_shown_them_all(messages):
    assert first_list(messages, TOOLS) == SUBJECTS


def test_a_conversation_with_many_tools_keeps_those_of_its_trade_in_front():
    turns = [POLICY, user("The river in Oslo?"), *ran("get_river", "Oslo"), SAID, user("The ferry in Oslo?")]
    names = first_list(turns, TOOLS + OTHERS)
    assert (names[:4], len(names) < 10) == (["hotel", "taxi", "river", "ferry"], True)


def test_an_offer_that_the_user_accepts():
    offer = {"role": "assistant", "content": "It rains. Shall I look for a ferry instead?"}
    assert "get_ferry" in offered([user("The weather in Oslo?"), offer, user("Yes please.")])[1][0]


@pytest.mark.parametrize(
    "wording",
    ["<rules>{0}</rules>\n{1}\n<rules>{0}</rules>", "<env>{0}</env><user_query>{1}</user_query>", "{0}\n\n{1}\n\n{0}"],
)
def test_a_request_inside_standing_text(wording):
    request = wording.format("Mind the time of each train. " * 30, "Is there a ferry in Oslo?")
    assert "get_ferry" in offered(request)[1][0]


def test_a_tool_that_only_its_arguments_describe():
    fields = {"line": {"type": "string", "description": "The ferry line."}}
    vague = {"name": "look_up", "description": "The record.", "parameters": {"properties": fields}}
    assert offered("Is there a ferry?", [*TOOLS[:5], vague])[1][0] == ["look_up"]


def test_a_tool_that_the_request_names_comes_before_its_look_alike():
    pair = [{"name": f"{act}_ferry", "description": "The ferry."} for act in ("unbook", "book")]
    assert offered("Book the ferry.", [*pair, *TOOLS[:5]])[1][0] == ["book_ferry"]


@pytest.mark.parametrize(
    ("request_", "calls"),
    [
        ("Find the ferry of oslo/east. Then order a taxi.", 1),
        ("Find the ferry in Oslo, and then order a taxi.", 1),
        ("Find the ferry in Oslo and Paris, then order a taxi.", 2),
        ("Find the ferry in Oslo, then the ferry in Paris.", 2),
    ],
)
def test_a_step_that_another_waits_for_is_one_call(request_, calls):
    member = FakeMember(f"{call('get_ferry', 'Oslo')}\n{call('get_ferry', 'Paris')}")
    decision = Pedal(member, tool_embedder=embed).ask(request_, TOOLS)
    assert (shown(member.prompts[0]), len(decision.tool_calls)) == (["get_ferry"], calls)


def test_jobs_that_are_joined_by_commas():
    _, lists = offered("Check the weather in Oslo, find me a hotel, order a taxi to it.")
    assert sorted(lists[0]) == ["get_hotel", "get_taxi", "get_weather"]


@pytest.mark.parametrize("others", [[], OTHERS], ids=["few", "many"])
@pytest.mark.parametrize("guess", ["ana@example.com", "Ana", "F-123"])
def test_a_list_widens_before_a_call_that_lacks_a_value(guess, others):
    def reply(names):
        if "find_guest" in names:
            return {"name": "find_guest", "arguments": {"email": "ana@example.com"}}
        return {"name": "get_ferry", "arguments": {"hotel_id": guess}}

    tools = [
        *others,
        *({**tool, "parameters": {"required": ["hotel_id"]}} for tool in TOOLS),
        {"name": "find_guest", "description": "The hotel."},
    ]
    decision, lists = offered("I am Ana, ana@example.com. When is my ferry?", tools, reply)
    assert (called(decision), lists[0], len(lists)) == ([("find_guest", "ana@example.com")], ["get_ferry"], 2)
    assert decision.claims == []


@pytest.mark.parametrize(
    "built_in", [{"type": "web_search"}, {"type": "web_search_2", "name": "search", "max_uses": 1}]
)
def test_a_providers_own_tool_is_on_every_list(built_in):
    def reply(names):
        return {"name": names[0], "arguments": {"city": "Rome"}} if len(names) > 1 else "In words."

    decision, lists = offered("Write me a poem.", [built_in, *TOOLS], reply)
    name = built_in.get("name", built_in["type"])
    assert (decision.text, lists) == ("In words.", [["get_weather", name], [name]])


def test_passages_and_a_shortlist_work_together():
    member = FakeMember(call("get_ferry", "Bergen"))
    pedal = Pedal(member, tools=TOOLS, tool_embedder=embed, reranker=False)
    decision = pedal.ask("The ferry where I live?", context=["The guest lives in Bergen.", "A hotel is a hotel."])
    assert (called(decision), list(map(shown, member.prompts))) == ([("get_ferry", "Bergen")], [["get_ferry"]])
    assert decision.confidence > 0.8
