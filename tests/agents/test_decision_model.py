import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AutoModeMiddleware, ModelChoice, ModelRouterMiddleware
from langchain_core.decisions import Box, Choice, Noul, Score
from langchain_core.messages import HumanMessage

from ensembles import InvalidInputError, Pedal
from ensembles.members import FakeMember
from langchain_ensembles import ChatPToco, PedalDecisionModel
from tests.agents.test_middleware import caller, runnable
from tests.agents.toolbox import TOOLS, embed

pytestmark = pytest.mark.filterwarnings("ignore:.*is in beta", "ignore:The rows are only")

QUESTIONS = {
    "team": Choice(instructions="Which team?", criteria={"billing": "Invoices.", "other": None}),
    "urgent": Noul(instructions="Is it urgent?"),
    "anger": Score(instructions="How angry?", criteria=["Calm.", "Furious."]),
}


def reply(prompt):
    if "- billing: Invoices." in prompt:
        return {'"billing"': 0.9, '"other"': 0.1}
    return {'"yes"': 0.2, '"no"': 0.8} if "urgent?" in prompt else {'"0"': 0.25, '"1"': 0.75}


async def test_each_kind_of_question():
    model, request = PedalDecisionModel([FakeMember(reply)]), {"state": "Charged twice!", "questions": QUESTIONS}
    response = model.invoke(request)
    team, anger = response.choices["team"], response.scores["anger"]
    assert (team.choice, team.probabilities) == ("billing", pytest.approx({"billing": 0.9, "other": 0.1}))
    assert response.nouls["urgent"].noul == pytest.approx(0.2)
    assert (anger.score, anger.legend) == (pytest.approx(0.75), {0: "Calm.", 1: "Furious."})
    assert response.usage["output_tokens"] == len('"billing""no""1"')
    assert (await model.ainvoke(request)).answers == response.answers


@pytest.mark.parametrize(("verdict", "runs_expected"), [('"no"', 1), ('"yes"', 0)])
def test_auto_mode_blocks_a_risky_call(verdict, runs_expected):
    runs, judge = [], FakeMember(verdict)
    guard = AutoModeMiddleware(tools=["get_weather"], classifier=PedalDecisionModel([judge]))
    agent = create_agent(ChatPToco(models=[caller("Oslo")]), runnable(TOOLS[:1], runs), middleware=[guard])
    agent.invoke({"messages": "Is it wet?"})
    assert len(runs) == runs_expected
    assert all(text in judge.prompts[0] for text in ("Is it wet?", "get_weather", "Oslo"))


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """A file, and no language model."""
    routes = {"weather": "fast", "flight": "careful"}
    rows = [{"question": f"{word} {'x' * n}", "answer": route} for word, route in routes.items() for n in range(1, 21)]
    path = tmp_path_factory.mktemp("routes") / "routes.json"
    Pedal(None).fit(rows, embedder=embed).save_config(path)
    return PedalDecisionModel(config_file=path, embedder=embed)


def test_a_fitted_file_routes(fitted):
    models = {route: ChatPToco(models=[FakeMember(f"The {route} one.")]) for route in ("fast", "careful")}
    choices = {route: ModelChoice(model=model, criteria=route) for route, model in models.items()}
    router = ModelRouterMiddleware(choices=choices, instructions="Which model?", classifier=fitted)
    state = create_agent(models["fast"], middleware=[router]).invoke({"messages": "Move my flight."})
    assert state["messages"][-1].text == "The careful one."
    assert state["model_route"].probabilities["careful"] > 0.8


@pytest.mark.parametrize(
    ("state", "question", "message"),
    [
        ("A flight.", QUESTIONS["team"], "fitted on the labels"),
        ("A flight.", Box(instructions="The wing."), "text only"),
        ({"turns": [HumanMessage([{"type": "image", "base64": "AA=="}])]}, QUESTIONS["urgent"], "image content"),
    ],
)
def test_what_it_cannot_answer(fitted, state, question, message):
    with pytest.raises(InvalidInputError, match=message):
        fitted.invoke({"state": state, "questions": {"only": question}})
