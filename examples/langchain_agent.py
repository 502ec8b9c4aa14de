"""A LangChain agent that runs the calls it is sure of, and holds a doubtful one for approval."""

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from langchain_ensembles import ChatPedal, is_doubtful, why_doubtful

STOCK = {"bolts": 4172, "washers": 905}


def count_stock(item: str) -> str:
    """Look up how many of an item are in the warehouse."""
    return f"{STOCK.get(item.lower(), 0)} in stock"


def order(item: str, quantity: int) -> str:
    """Order more of an item from the supplier."""
    return f"Ordered {quantity} {item}"


model = ChatPedal(models=["ibm-granite/granite-4.0-350m"], shortlist=True, max_tokens=60)
rule = {"allowed_decisions": ["approve", "reject"], "when": is_doubtful(0.8), "description": why_doubtful}
approval = HumanInTheLoopMiddleware({"count_stock": rule, "order": rule})
agent = create_agent(model, [count_stock, order], middleware=[approval], checkpointer=InMemorySaver())

# The second request names no quantity, so the model has to make one up.
for request in ["How many bolts are in the warehouse?", "Order more washers from the supplier."]:
    thread = {"configurable": {"thread_id": request}}
    state = agent.invoke({"messages": request}, thread)
    if "__interrupt__" in state:
        held = state["__interrupt__"][0].value["action_requests"]
        for action in held:
            print(f"Held for approval. {action['description']}")
        decisions = [{"type": "reject", "message": "Not ordered. Ask how many."} for _ in held]
        state = agent.invoke(Command(resume={"decisions": decisions}), thread)  # a person would choose these
    print(state["messages"][-1].text)
