from llama_index.core.agent.workflow import AgentStream, ReActAgent

from ensembles.members import FakeMember
from llama_index.llms.ensembles import PTocoLLM

ACTION = 'Thought: I need a tool.\nAction: count_stock\nAction Input: {"item": "bolts"}'
ANSWER = "Thought: I can answer.\nAnswer: There are 4172."


async def test_a_react_agent_streams_each_step_and_answers_from_its_tool():
    def count_stock(item: str) -> int:
        """Look up how many of an item are in the warehouse."""
        return {"bolts": 4172}[item]

    member = FakeMember(lambda prompt: ANSWER if "Observation: 4172" in prompt else ACTION)
    run = ReActAgent(tools=[count_stock], llm=PTocoLLM(models=[member])).run("How many bolts are there?")
    deltas = [event.delta async for event in run.stream_events() if isinstance(event, AgentStream)]
    assert len(deltas) > 2
    assert "".join(deltas) == ACTION + ANSWER
    assert str(await run) == "There are 4172."
