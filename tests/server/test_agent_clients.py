"""openai-agents and pydantic-ai, told nothing but the server's address."""

import pytest
from pydantic import BaseModel

from ensembles import Pedal, PToco
from ensembles.members import FakeMember
from tests.support.fakes import call_text
from tests.support.serving import serving

agents = pytest.importorskip("agents")
pydantic_ai = pytest.importorskip("pydantic_ai")
agents.set_tracing_disabled(True)  # or it would send each run to OpenAI

QUESTION = "What is the weather in Oslo?"
ANSWER = "Oslo has sleet."


class Forecast(BaseModel):
    sky: str


def weather(city: str) -> str:
    """The weather in a city."""
    return f"{city}: sleet"


def reply(prompt):
    """It answers only once it has been shown the result of its own call."""
    if "Oslo: sleet" not in prompt:
        return call_text("weather", '{"city": "Oslo"}')
    if "final_result" in prompt:
        return call_text("final_result", '{"sky": "sleet"}')
    return '{"sky": "sleet"}' if '"sky"' in prompt else ANSWER


@pytest.fixture(scope="module", params=[PToco, Pedal], autouse=True)
def api(request):
    with serving(request.param([FakeMember(reply)])) as api, pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_BASE_URL", f"{api.url}/v1")
        patch.setenv("OPENAI_API_KEY", "unused")
        yield api


async def test_openai_agents_finishes_a_tool_loop():
    agent = agents.Agent(name="Forecaster", instructions="Be brief.", tools=[agents.function_tool(weather)])
    assert (await agents.Runner.run(agent, QUESTION)).final_output == ANSWER

    streamed = agents.Runner.run_streamed(agent, QUESTION)
    events = [event.data async for event in streamed.stream_events() if event.type == "raw_response_event"]
    assert "".join(event.delta for event in events if event.type == "response.output_text.delta") == ANSWER

    again = [*streamed.to_input_list(), {"role": "user", "content": "And as an object?"}]
    assert (await agents.Runner.run(agent.clone(output_type=Forecast), again)).final_output == Forecast(sky="sleet")


async def test_pydantic_ai_finishes_a_tool_loop():
    async with pydantic_ai.Agent("openai:ensemble", instructions="Be brief.", tools=[weather]) as agent:
        result = await agent.run(QUESTION)
        assert (result.output, result.response.provider_response_id[:5]) == (ANSWER, "resp_")

        async with agent.run_stream(QUESTION) as streamed:
            assert await streamed.get_output() == ANSWER

        again = await agent.run("And as an object?", message_history=result.all_messages(), output_type=Forecast)
        assert again.output == Forecast(sky="sleet")
