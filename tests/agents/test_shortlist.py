import pytest

from ensembles import InvalidInputError, LowConfidenceError, Pedal
from ensembles.backends import embedding
from ensembles.backends.calls import Completion
from ensembles.backends.function import Function
from ensembles.members import FakeMember
from ensembles.reply import ToolCall, Usage
from tests.agents.toolbox import CITIES, SUBJECTS, TOOLS, call, called, embed, ran, shown, user


def eager(prompt):
    """It calls the first tool that it is shown, for the last city that was named, or else for Rome."""
    if not shown(prompt) or prompt.rpartition("user:")[2].count("</tool_response>"):
        return "In words."
    city = max(CITIES, key=prompt.rfind)
    return call(shown(prompt)[0], city if city in prompt else "Rome")


def ask(question, reply=eager, tools=TOOLS, **options):
    """The decision, and the subjects of each list that the model was shown."""
    member = FakeMember(reply)
    decision = Pedal(member, tools=tools, **{"tool_embedder": embed, **options}).ask(question)
    return decision, [[name.removeprefix("get_") for name in shown(prompt)] for prompt in member.prompts]


def test_a_clear_request_takes_one_call_with_one_tool():
    decision, lists = ask("The ferry in Oslo?")
    assert (called(decision), lists) == ([("get_ferry", "Oslo")], [["ferry"]])
    assert (decision.decided_by, decision.calibrated) == ("weighted", False)
    assert decision.confidence > 0.8


@pytest.mark.parametrize("first", ["No.", {call("get_time", "Oslo"): 0.4, "No.": 0.3, "Hm.": 0.3}])
def test_a_close_ranking_gets_a_longer_list(first):
    def reply(prompt):
        return call("get_ferry", "Oslo") if "get_ferry" in shown(prompt) else first

    decision, lists = ask("What time is my ferry in Oslo?", reply)
    assert lists == [["time"], ["time", "ferry", "weather", "hotel"]]
    assert called(decision) == [("get_ferry", "Oslo")]


def test_a_call_of_a_tool_that_is_far_from_the_request_gives_way_to_text():
    decision, lists = ask("Write me a poem.")
    assert (decision.text, decision.tool_calls, lists) == ("In words.", [], [["weather"], []])


def test_tool_choice_is_obeyed():
    assert called(ask("Write me a poem.", tool_choice="any")[0]) == [("get_weather", "Rome")]
    assert called(ask("The ferry in Oslo?", tool_choice="get_taxi")[0]) == [("get_taxi", "Oslo")]
    assert ask("The ferry in Oslo?", tool_choice="none")[1] == [[]]


def test_an_agent_that_must_call_can_reach_its_final_tool():
    _, lists = ask([user("The ferry in Oslo?"), *ran("get_ferry", "Oslo")], call("get_taxi", "Oslo"), tool_choice="any")
    assert lists == [SUBJECTS]


def test_parallel_calls_of_different_tools():
    def reply(prompt):
        return "\n".join(call(name, "Oslo") for name in shown(prompt))

    decision, _ = ask("Find me a hotel in Oslo and order a taxi to it.", reply)
    assert called(decision) == [("get_hotel", "Oslo"), ("get_taxi", "Oslo")]


def test_a_follow_up_and_a_reply_after_a_result():
    turns = [user("The ferry in Paris?"), *ran("get_ferry", "Paris")]
    decision, lists = ask(turns, min_confidence=0.99)
    assert (decision.text, len(lists)) == ("In words.", 1)
    turns += [{"role": "assistant", "content": decision.text}, user("And for Oslo?")]
    assert called(ask(turns, shortlist=True)[0]) == [("get_ferry", "Oslo")]


@pytest.mark.parametrize("tools", [TOOLS, TOOLS[-1:]], ids=["many", "one"])
def test_a_made_up_argument_is_doubted(tools):
    given, made_up = ask("The ferry in Oslo?", tools=tools)[0], ask("The ferry?", tools=tools)[0]
    assert called(made_up) == [("get_ferry", "Rome")]
    assert made_up.confidence <= 0.5 < 0.8 < given.confidence
    with pytest.raises(LowConfidenceError):
        ask("The ferry?", tools=tools, min_confidence=0.8)


@pytest.mark.parametrize(
    ("count", "options", "expected"), [(4, {}, 4), (4, {"shortlist": True}, 1), (11, {"shortlist": False}, 11)]
)
def test_when_all_tools_are_shown(count, options, expected):
    embedder = None if expected > 1 else embed
    _, [names] = ask("The weather in Oslo?", tools=TOOLS[:count], tool_embedder=embedder, **options)
    assert len(names) == expected


@pytest.mark.parametrize(("window", "expected"), [(None, 11), (100_000, 11), (300, 5)])
def test_other_models_get_all_the_tools_that_their_window_holds(window, expected):
    class Hosted(Function):
        def ask(self, calls, context):
            counts.extend(len(one.options["tools"]) for one in calls)
            return super().ask(calls, context)

    counts, Hosted.window = [], window
    Pedal(Hosted(lambda messages: "No."), tool_embedder=embed).ask("The ferry in Oslo?", TOOLS)
    assert counts == [expected]


def test_a_providers_own_tool_passes_beside_ours():
    class Hosted(Function):
        def ask(self, calls, context):
            return [Completion("", Usage(), "tool_calls", [ToolCall("1", "get_weather", {"city": "Oslo"})])]

    decision = Pedal(Hosted(str)).ask("The weather in Oslo?", [{"type": "web_search"}, TOOLS[0]])
    assert (called(decision), decision.confidence) == ([("get_weather", "Oslo")], 0.5)


def test_models_that_agree_are_surer():
    def confidence(*cities):
        members = [FakeMember(call("get_ferry", city)) for city in cities]
        return Pedal(members, tool_embedder=embed).ask("The ferry in Oslo or Bergen?", TOOLS).confidence

    assert confidence("Oslo", "Bergen") < 0.5 < confidence("Oslo", "Oslo")


def test_each_tool_is_embedded_once():
    def counting(texts):
        seen.extend(texts)
        return embed(texts)

    seen = []
    pedal = Pedal(FakeMember(eager), tools=TOOLS, tool_embedder=counting)
    pedal.ask_many(["A ferry in Oslo?", "A taxi in Oslo?"])
    pedal.ask("A hotel in Oslo?")
    assert len(seen) == len(TOOLS) + 3


def test_only_another_language_gets_the_multilingual_embedder(monkeypatch):
    def multilingual(texts):
        seen.extend(texts)
        return embed([text.replace("Fähre", "ferry") for text in texts])

    seen = []
    monkeypatch.setattr(embedding, "ENGLISH", embed)
    monkeypatch.setattr(embedding, "MULTILINGUAL", multilingual)
    assert (ask("Thanks, that is all.", tool_embedder=None)[0].tool_calls, seen) == ([], [])
    assert called(ask("Wann geht die Fähre nach Oslo?", tool_embedder=None)[0]) == [("get_ferry", "Oslo")]


def test_bad_input():
    with pytest.raises(InvalidInputError, match="share a name"):
        ask("The ferry?", tools=TOOLS * 2)
    with pytest.raises(InvalidInputError, match="would ignore"):
        ask("The ferry?", shortlist=False)


def logged(number):
    """A team's own word for a tool, which is in no description. A ferry is always followed by a taxi."""
    city, asked = CITIES[number % 3], f"Order {number}:"
    turns = [user(f"{asked} greetings from {city}")]
    if number % 4:
        turns = [user(f"{asked} a boat in {city}"), *ran("get_ferry", city), *ran("get_taxi", city)]
    return {"messages": [*turns, {"role": "assistant", "content": "In words."}]}


def with_jargon(texts):
    extra = [[3 * text.count(word) for word in ("boat", "greetings")] for text in texts]
    return [[*vector, *more] for vector, more in zip(embed(texts), extra, strict=True)]


@pytest.mark.filterwarnings("ignore:The rows are only")
def test_a_fit_on_logs_learns_each_step(tmp_path):
    def reply(prompt):
        if not shown(prompt) or "get_taxi" in prompt.rpartition("Order")[2]:
            return "In words."
        return call(shown(prompt)[0], max(CITIES, key=prompt.rfind))

    member = FakeMember(reply, tokens=["<tool_call>\n", '{"name": "get_', '", "arguments": {"city": "', "</tool_call>"])
    pedal = Pedal(member, tools=TOOLS[-5:], tool_embedder=with_jargon)
    turns = [user("Order 99: a boat in Oslo")]
    assert not pedal.ask(turns).tool_calls

    pedal.fit(list(map(logged, range(20))), embedder=with_jargon, max_tried=24).save_config(tmp_path / "agent.json")
    fitted = Pedal.from_config(
        tmp_path / "agent.json", models=[member], embedder=with_jargon, tool_embedder=with_jargon
    )
    for expected in ("get_ferry", "get_taxi"):
        decision = fitted.ask(turns)
        assert (called(decision), decision.calibrated) == ([(expected, "Oslo")], True)
        turns += ran(expected, "Oslo")
    assert fitted.ask(turns).text == fitted.ask("Order 99: greetings from Oslo").text == "In words."
