"""A LlamaIndex workflow that runs the calls it is sure of, and holds a doubtful one for approval."""

import asyncio

from llama_index.core.llms import ChatMessage
from llama_index.core.tools import FunctionTool
from llama_index.core.workflow import (
    Context,
    Event,
    HumanResponseEvent,
    InputRequiredEvent,
    StartEvent,
    StopEvent,
    Workflow,
    step,
)

from llama_index.llms.ensembles import PedalLLM

STOCK = {"bolts": 4172, "washers": 905}


def count_stock(item: str) -> str:
    """Look up how many of an item are in the warehouse."""
    return f"{STOCK.get(item.lower(), 0)} in stock"


def order(item: str, quantity: int) -> str:
    """Order more of an item from the supplier."""
    return f"Ordered {quantity} {item}"


tools = {function.__name__: FunctionTool.from_defaults(function) for function in (count_stock, order)}
llm = PedalLLM(models=["ibm-granite/granite-4.0-350m"], shortlist=True, max_tokens=60)


def reason(claim: dict) -> str:
    instead = claim["instead"] and f"The conversation has {claim['instead']!r}."
    return f"{claim['text']} is {claim['verdict']}. {instead or claim['evidence'] or ''}"


class Turn(Event):
    messages: list[ChatMessage]


class Calls(Event):
    messages: list[ChatMessage]
    calls: list
    decision: dict


class CarefulAgent(Workflow):
    @step
    async def think(self, event: StartEvent | Turn) -> Calls | StopEvent:
        is_first = isinstance(event, StartEvent)  # every request to this agent needs a tool
        response = await llm.achat_with_tools(list(tools.values()), chat_history=event.messages, tool_required=is_first)
        calls = llm.get_tool_calls_from_response(response, error_on_no_tool_call=False)
        if not calls:
            return StopEvent(result=response.message.content)
        decision = response.additional_kwargs["pedal"]
        return Calls(messages=[*event.messages, response.message], calls=calls, decision=decision)

    @step
    async def act(self, context: Context, event: Calls) -> Turn | StopEvent:
        [call] = event.calls  # parallel calls were not allowed
        if event.decision["confidence"] < 0.8 or not event.decision["informed"]:
            question = f"Held for approval. Approve {call.tool_name} with {call.tool_kwargs}?"
            asking = InputRequiredEvent(prefix="\n".join([question, *map(reason, event.decision["claims"])]))
            answer = await context.wait_for_event(HumanResponseEvent, asking, waiter_id=call.tool_id)
            if answer.response != "yes":
                return StopEvent(result="The call was not approved, and did not run.")
        result = str(tools[call.tool_name](**call.tool_kwargs))
        message = ChatMessage(role="tool", content=result, additional_kwargs={"tool_call_id": call.tool_id})
        return Turn(messages=[*event.messages, message])


async def main():
    # The second request names no quantity, so the model has to make one up.
    for request in ["How many bolts are in the warehouse?", "Order more washers from the supplier."]:
        run = CarefulAgent(timeout=None).run(messages=[ChatMessage(request)])
        async for event in run.stream_events():
            if isinstance(event, InputRequiredEvent):
                print(event.prefix)
                run.ctx.send_event(HumanResponseEvent(response="no"))  # a person would answer this
        print(await run)


asyncio.run(main())
