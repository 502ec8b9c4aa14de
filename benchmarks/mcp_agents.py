"""The tools of GitHub's MCP server, with stand-in results, in LangChain's and LlamaIndex's agents."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

from langchain.agents import create_agent
from langchain_core.tools import StructuredTool
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.tools import FunctionTool

from benchmarks.mcp_requests import REQUESTS, RESULTS
from benchmarks.recorded import NotRecordedError
from benchmarks.tool_calls import plain
from langchain_ensembles import ChatPedal
from langchain_ensembles.translate import core_tool
from llama_index.llms.ensembles import PedalLLM
from llama_index.llms.ensembles.tools import SchemaMetadata

MOST_STEPS = 4


def langchain_tools(definitions, made):
    def tool(definition):
        def run(**arguments):
            made.append((definition["name"], arguments))
            return json.dumps(RESULTS.get(definition["name"], {"ok": True}))

        name, description = definition["name"], definition["description"]
        return StructuredTool(name=name, description=description, args_schema=definition["inputSchema"], func=run)

    return list(map(tool, definitions))


def in_langchain(pedal, tools, request):
    create_agent(ChatPedal(pedal=pedal), tools).invoke({"messages": request}, {"recursion_limit": 2 * MOST_STEPS})


def in_llama_index(pedal, tools, request):
    def converted(tool):
        parameters = json.dumps(core_tool(tool)["function"]["parameters"])
        return FunctionTool(tool.func, SchemaMetadata(tool.description, tool.name, None, parameters=parameters))

    async def run():
        agent = FunctionAgent(tools=list(map(converted, tools)), llm=PedalLLM(pedal=pedal))
        await agent.run(request, max_iterations=MOST_STEPS)

    asyncio.run(run())


def is_right(made, expected):
    """The expected calls in their order, and no other."""

    def fits(call, wanted):
        has_arguments = all(plain(str(call[1].get(key))) == plain(str(value)) for key, value in wanted[1].items())
        return call[0] == wanted[0] and has_arguments

    return len(made) == len(expected) and all(map(fits, made, expected))


def report(pedal, folder, least_calls=0):
    requests = [(request, calls) for request, calls in REQUESTS if len(calls) >= least_calls]
    definitions = [json.loads(path.read_text()) for path in sorted(folder.glob("*.snap"))]

    def attempt(run, request, expected):
        made = []
        try:
            run(pedal, langchain_tools(definitions, made), request)
        except NotRecordedError:
            return None
        except Exception as error:
            made.append((type(error).__name__, {}))
        if not is_right(made, expected):
            print(f"  wrong: {request} -> {made}")
        return is_right(made, expected)

    for run in (in_langchain, in_llama_index):
        with ThreadPoolExecutor(10) as pool:  # the engine merges their calls
            right = list(pool.map(attempt, [run] * len(requests), *zip(*requests, strict=True)))
        finished = [(hit, len(calls)) for hit, (_, calls) in zip(right, requests, strict=True) if hit is not None]
        print(f"{run.__name__}, {len(definitions)} tools: {sum(hit for hit, _ in finished)} of {len(finished)} right")
        for steps in (0, 1, 2):
            own = [hit for hit, count in finished if count == steps]
            print(f"  with {steps} calls: {sum(own)} of {len(own)}")
