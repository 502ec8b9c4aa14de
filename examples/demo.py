"""`make demo`: one changed line for RAG, for tool calls and for a chain, on a model of 350M parameters."""

from langchain_core.documents import Document
from langchain_core.prompts import PromptTemplate
from langchain_core.tools import StructuredTool
from pydantic import create_model

from langchain_ensembles import ChatPedal

MODELS = ["ibm-granite/granite-4.0-350m"]


def show(question, answer, reply):
    print(f"  {question}\n    {answer}  (confidence {reply.response_metadata['confidence']:.2f})")


print("\nRAG: an answer is checked and names its source, and a question that the passages leave open is declined.")
documents = [
    Document("Olaf Berg designed the town library, which opened in 1931.", id="library"),
    Document("The footbridge opened in 1998. Mara Lindqvist designed it.", id="bridge"),
    Document("The market is held every Saturday, and is known for its trout.", id="market"),
]
llm = ChatPedal(MODELS, system="Answer in one sentence.", min_confidence=0.5, decline_with="The documents do not say.")
for question in ("Who designed the footbridge?", "How deep is the harbour?"):
    reply = llm.invoke({"question": question, "context": documents})
    show(question, reply.text, reply)
    for source in reply.response_metadata["pedal"]["sources"]:
        print(f"    from {source['id']}: {source['quote']}")

print("\nTools: the model sees a shortlist, calls none if none fits, and doubts an argument that it made up.")
described = [
    ("count_stock", "Look up how many of an item are in the warehouse.", {"item": str}),
    ("order", "Order more of an item from the supplier.", {"item": str, "quantity": int}),
    ("weather", "Get the weather in a city.", {"city": str}),
    ("send_email", "Send an email.", {"to": str, "text": str}),
    ("track_parcel", "Find where a parcel is.", {"number": str}),
    ("book_room", "Book a meeting room.", {"room": str, "hour": int}),
]
tools = [
    StructuredTool(name=name, description=description, args_schema=create_model(name, **fields))
    for name, description, fields in described
]
llm = ChatPedal(MODELS, max_tokens=48).bind_tools(tools)
for request in ("How many bolts are in the warehouse?", "Order more washers from the supplier.", "Who wrote Hamlet?"):
    reply = llm.invoke(request)
    show(request, "; ".join(f"{call['name']} {call['args']}" for call in reply.tool_calls) or reply.text, reply)

print("\nA chain: an answer that the model is unsure of is declined.")
llm = ChatPedal(MODELS, min_confidence=0.5, decline_with="I don't know.")
chain = PromptTemplate.from_template("{question} Reply with only the name.") | llm
for question in ("What is the capital of France?", "Who was the mayor of Bergen in 1871?"):
    reply = chain.invoke({"question": question})
    show(question, reply.text, reply)

print("\nThese questions were picked. The README's table says how often it helps, and when it does not.")
