"""A LlamaIndex FunctionAgent on an ensemble."""

import asyncio

from llama_index.core.agent.workflow import FunctionAgent

from llama_index.llms.ensembles import PTocoLLM

STOCK = {"bolts": 4172, "washers": 905}


def count_stock(item: str) -> str:
    """Look up how many of an item are in the warehouse."""
    return f"{STOCK.get(item.lower(), 0)} in stock"


async def main():
    # Only Granite was trained to call tools, so it gets the larger say.
    llm = PTocoLLM(models=["HuggingFaceTB/SmolLM2-360M-Instruct", "ibm-granite/granite-4.0-350m"], weights=[1, 2])
    print(await FunctionAgent(tools=[count_stock], llm=llm).run("How many bolts are in the warehouse?"))


asyncio.run(main())
