"""An ensemble in an ordinary chain: invoked, batched and streamed."""

from langchain_core.prompts import PromptTemplate

from langchain_ensembles import PTocoLLM

llm = PTocoLLM(models=["HuggingFaceTB/SmolLM2-360M-Instruct", "ibm-granite/granite-4.0-350m"], max_tokens=32)
chain = PromptTemplate.from_template("What is the capital of {country}?") | llm | str.strip

print(chain.invoke({"country": "France"}))

# A batch shares its forward passes.
print(chain.batch([{"country": "Japan"}, {"country": "Italy"}]))

for text in llm.stream("Count from one to five."):
    print(text, end="", flush=True)
