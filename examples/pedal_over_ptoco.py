"""Both methods at once: the ensemble answers under each exemplar set, and the majority answer is kept."""

import re

from langchain_ensembles import PedalChain, PTocoLLM

llm = PTocoLLM(models=["HuggingFaceTB/SmolLM2-360M-Instruct", "ibm-granite/granite-4.0-350m"], raw=True, max_tokens=24)
examples = [
    {"question": f"What is {a} + {b}?", "answer": a + b} for a in (1204, 5873, 9316) for b in (2748, 4091, 6655)
]

# With extract_answer the judge is called only on a tie.
chain = PedalChain(llm, examples, extract_answer=lambda text: re.findall(r"\d+", text)[-1])
reply = chain.invoke("What is 3521 + 4267?")
print(reply.text, reply.response_metadata["pedal"])
