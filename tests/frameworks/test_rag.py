"""Passages through LangChain and LlamaIndex."""

import pytest
from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnablePassthrough
from langchain_core.tools import create_retriever_tool
from llama_index.core import SummaryIndex
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.schema import NodeWithScore, TextNode

from ensembles import InvalidInputError, LowConfidenceError, Pedal
from ensembles.members import FakeMember
from langchain_ensembles import ChatPedal
from llama_index.llms.ensembles import PedalSynthesizer, PTocoLLM
from tests.support.documents import Counted, careful, distracted, timetable, where
from tests.support.fakes import call_text

TEXTS = timetable(1, 2, 3)
DOCUMENTS = [Document(text, id=f"d{place}", metadata={"page": place}) for place, text in enumerate(TEXTS)]
NODES = [TextNode(text=text, id_=f"d{place}", metadata={"page": place}) for place, text in enumerate(TEXTS)]
SOURCE = {"index": 1, "id": "d1", "metadata": {"page": 1}, "quote": "Ferry 2 leaves from pier 102."}
DECLINING = {"min_confidence": 0.5, "decline_with": "No idea."}


class Timetable(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        return DOCUMENTS


def test_a_chain_keeps_its_own_prompt():
    member = FakeMember(distracted)
    prompt = ChatPromptTemplate(
        [
            ("system", "Use {{no}} braces."),
            ("system", "Be {tone}. Read: {context}"),
            ("placeholder", "{chat_history}"),
            ("human", "{input}"),
        ]
    ).partial(tone="brief")
    chain = {"context": Timetable(), "input": RunnablePassthrough()} | ChatPedal([member], prompt=prompt, **DECLINING)
    reply = chain.invoke(where(2))
    assert (reply.text, reply.response_metadata["pedal"]["sources"]) == ("pier 102", [SOURCE])
    assert "Use {no} braces." in member.prompts[0]
    assert f"Be brief. Read: {TEXTS[1]}\n\n{where(2)}" in member.prompts[0]


def test_a_prompt_with_worked_examples_is_refused():
    with pytest.raises(InvalidInputError, match="examples="):
        ChatPedal([careful], prompt=ChatPromptTemplate([("ai", "Pier 1."), ("human", "{context} {question}")]))


@pytest.mark.parametrize(("ferry", "text", "sources"), [(2, "pier 102", [SOURCE]), (9, "No idea.", [])])
def test_an_agents_retrieved_documents_vote(ferry, text, sources):
    def model(prompt):
        if "leaves from" not in prompt:
            return call_text("timetable", '{"query": "ferries"}')
        return distracted(prompt) if ferry == 2 else careful(prompt)

    tool = create_retriever_tool(Timetable(), "timetable", "Ferries.", response_format="content_and_artifact")
    agent = create_agent(ChatPedal([FakeMember(model)], **DECLINING), [tool])
    reply = agent.invoke({"messages": [("user", where(ferry))]})["messages"][-1]
    assert (reply.text, reply.response_metadata["pedal"]["sources"]) == (text, sources)


@pytest.mark.parametrize("streaming", [False, True])
async def test_the_synthesizer_orders_the_nodes_by_support(streaming):
    synthesizer = PedalSynthesizer(PTocoLLM(models=[FakeMember(distracted)]), streaming=streaming)
    engine = RetrieverQueryEngine(SummaryIndex(NODES).as_retriever(), synthesizer)
    response, later = engine.query(where(2)), await engine.aquery(where(2))
    assert str(response) == str(await later.get_response() if streaming else later) == "pier 102"
    for one in (response, later):
        assert [node.node_id for node in one.source_nodes] == ["d1", "d0", "d2"]
        assert (one.metadata["pedal"]["sources"], one.metadata["confidence"] > 0.5) == ([SOURCE], True)


async def test_no_nodes_is_a_doubtful_question():
    declined = await PedalSynthesizer(models=[careful], **DECLINING).asynthesize(where(2), [])
    assert (str(declined), declined.source_nodes) == ("No idea.", [])
    with pytest.raises(LowConfidenceError):
        PedalSynthesizer(models=[careful], min_confidence=0.5).synthesize(where(2), [])


def test_the_condense_question_engine_takes_the_synthesizer():
    llm = PTocoLLM(models=[FakeMember(distracted)])
    engine = SummaryIndex(NODES).as_chat_engine("condense_question", llm, response_synthesizer=PedalSynthesizer(llm))
    reply = engine.chat(where(2))
    assert (reply.response, reply.source_nodes[0].node_id) == ("pier 102", "d1")


def test_every_way_in_shows_the_model_the_same_words():
    model = Counted(careful)
    pedal = Pedal(model, prompt="{context}\n\n{question}")
    pedal.ask(where(2), context=TEXTS)
    for retriever in (Timetable(), SummaryIndex(NODES).as_retriever()):
        assert pedal.replace(retriever=retriever).ask(where(2)).metadata()["sources"] == [SOURCE]
    ChatPedal(pedal=pedal).invoke(where(2), context=DOCUMENTS)
    PedalSynthesizer(pedal=pedal).synthesize(where(2), [NodeWithScore(node=node) for node in NODES])
    assert model.asked == ["\n\n".join([*TEXTS, where(2)])] * 5
