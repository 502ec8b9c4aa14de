"""A LangChain agent whose tool calls are voted on, and always well formed."""

from langchain.agents import create_agent

from langchain_ensembles import ChatPToco

STOCK = {"bolts": 4172, "washers": 905}


def count_stock(item: str) -> str:
    """Look up how many of an item are in the warehouse."""
    return f"{STOCK.get(item.lower(), 0)} in stock"


def multiply(a: int, b: int) -> int:
    """Multiply two numbers."""
    return a * b


# Only Granite was trained to call tools, so it gets the larger say.
model = ChatPToco(models=["HuggingFaceTB/SmolLM2-360M-Instruct", "ibm-granite/granite-4.0-350m"], weights=[1, 2])
agent = create_agent(model, [count_stock, multiply])

for message in agent.invoke({"messages": ["How many bolts are in the warehouse?"]})["messages"]:
    print(f"{message.type}: {getattr(message, 'tool_calls', None) or message.text}")
