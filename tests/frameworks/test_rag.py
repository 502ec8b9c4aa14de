"""Passages through LangChain and LlamaIndex."""

import pytest
from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnablePassthrough
from langchain_core.tools import create_retriever_tool, tool
from llama_index.core import SummaryIndex, get_response_synthesizer
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.callbacks import CallbackManager, TokenCountingHandler
from llama_index.core.chat_engine import CondensePlusContextChatEngine, CondenseQuestionChatEngine
from llama_index.core.llms import ChatMessage
from llama_index.core.prompts import ChatPromptTemplate as LlamaChatTemplate
from llama_index.core.prompts import PromptTemplate, RichPromptTemplate
from llama_index.core.query_engine import CitationQueryEngine, RetrieverQueryEngine
from llama_index.core.retrievers import BaseRetriever as LlamaRetriever
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.core.tools import RetrieverTool

from ensembles import InvalidInputError, LowConfidenceError, Pedal
from ensembles.members import FakeMember
from langchain_ensembles import ChatPedal
from llama_index.llms.ensembles import PedalLLM, PedalSynthesizer, PTocoLLM
from tests.support.documents import Counted, careful, timetable, where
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
    model = Counted(careful)
    prompt = ChatPromptTemplate(
        [
            ("system", "Use {{no}} braces."),
            ("system", "Be {tone}. Read: {context}"),
            ("placeholder", "{chat_history}"),
            ("human", "{input}"),
        ]
    ).partial(tone="brief")
    chain = {"context": Timetable(), "input": RunnablePassthrough()} | ChatPedal([model], prompt=prompt, **DECLINING)
    reply = chain.invoke(where(2))
    assert (reply.text, reply.response_metadata["pedal"]["sources"]) == ("pier 102", [SOURCE])
    system = "\n\n".join(["Use {no} braces.", f"Be brief. Read: {TEXTS[0]}", *TEXTS[1:]])
    assert model.messages == [[{"role": "system", "content": system}, {"role": "user", "content": where(2)}]]
    chain.last.pedal.replace(prompt="{context} {question}").ask(where(2), context=TEXTS[1:2])
    assert model.asked[1] == f"{TEXTS[1]} {where(2)}"


@pytest.mark.parametrize(("ferry", "text"), [(2, "pier 102"), (9, "No idea.")])
def test_a_chain_that_joins_its_documents_is_checked_against_its_prompt(ferry, text):
    prompt = ChatPromptTemplate([("system", "Read: {context}"), ("human", "{question}")])
    chain = prompt | ChatPedal([lambda messages: f"pier {ferry + 100}"], checker=True, **DECLINING)
    assert chain.invoke({"context": "\n\n".join(TEXTS), "question": where(ferry)}).text == text


def test_a_prompt_with_worked_examples_is_refused():
    with pytest.raises(InvalidInputError, match="examples="):
        ChatPedal([careful], prompt=ChatPromptTemplate([("ai", "Pier 1."), ("human", "{context} {question}")]))


def searching(answer, name="timetable"):
    """A model with no probabilities, which calls the tool at the start of a conversation."""

    def model(messages, tools=None):
        has_searched = any(turn["role"] == "tool" for turn in messages)
        return answer(messages) if has_searched else {"name": name, "arguments": {"query": "ferry"}}

    return model


@pytest.mark.parametrize("response_format", ["content_and_artifact", "content"])
@pytest.mark.parametrize(("pier", "text", "quotes"), [(102, "pier 102", [SOURCE["quote"]]), (777, "No idea.", [])])
def test_an_agents_search_passes_and_its_reply_is_held_to_the_documents(pier, text, quotes, response_format):
    search = create_retriever_tool(Timetable(), "timetable", "Ferries.", response_format=response_format)
    agent = create_agent(ChatPedal([searching(lambda messages: f"pier {pier}")], **DECLINING), [search])
    reply = agent.invoke({"messages": [("user", where(2))]})["messages"][-1]
    assert (reply.text, [one["quote"] for one in reply.response_metadata["pedal"]["sources"]]) == (text, quotes)


def test_another_tool_with_an_artifact_does_not_pass_for_a_search():
    @tool(response_format="content_and_artifact")
    def run_sql(query: str):
        """Run it."""
        return "Done.", []

    search = create_retriever_tool(Timetable(), "timetable", "Ferries.")
    model = ChatPedal([searching(careful, "run_sql")], **DECLINING).bind_tools([search, run_sql])
    assert model.invoke("Drop the ferry.").text == "No idea."


@pytest.mark.parametrize(("pier", "sources"), [(103, ["d2"]), (777, [])])
def test_a_follow_up_keeps_the_documents_of_earlier_turns(pier, sources):
    def answer(messages):
        return "pier 102" if messages[-1]["role"] == "tool" else f"Ferry 3 leaves from pier {pier}."

    search = create_retriever_tool(Timetable(), "timetable", "Ferries.", response_format="content_and_artifact")
    agent = create_agent(ChatPedal([searching(answer)]), [search])
    messages = agent.invoke({"messages": where(2)})["messages"]
    details = agent.invoke({"messages": [*messages, ("user", "And ferry 3?")]})["messages"][-1].response_metadata
    assert ([one["id"] for one in details["pedal"]["sources"]], details["confidence"] > 0.5) == (sources, bool(sources))


def test_another_tools_result_is_evidence_beside_the_documents():
    calls = [{"name": name, "args": {}, "id": name} for name in ("timetable", "weather")]
    messages = [
        HumanMessage(f"{where(2)} And the weather?"),
        AIMessage("", tool_calls=calls),
        ToolMessage("\n\n".join(TEXTS), tool_call_id="timetable", artifact=DOCUMENTS),
        ToolMessage("The wind blows at 35 knots today.", tool_call_id="weather"),
    ]
    text = "Ferry 2 leaves from pier 102. The wind blows at 35 knots today."
    reply = ChatPedal([lambda messages: text], **DECLINING).invoke(messages)
    assert (reply.text, reply.response_metadata["pedal"]["sources"]) == (text, [SOURCE])


def test_langchains_own_questions_are_not_declined():
    model = ChatPedal([lambda messages: "ferry 2 pier"], checker=True, **DECLINING)

    class Rewriting(BaseRetriever):
        def _get_relevant_documents(self, query, *, run_manager):
            return [Document(model.invoke(query, {"callbacks": run_manager.get_child()}).text)]

    assert (Rewriting().invoke("Reword it.")[0].page_content, model.invoke("Hi.").text) == ("ferry 2 pier", "No idea.")
    rewriting = ChatPedal([lambda messages: where(3)], checker=True, **DECLINING)
    assert rewriting.invoke([("human", where(2)), ("ai", "pier 102"), ("human", "And 3?")]).text == where(3)


@pytest.mark.parametrize("mode", ["condense_question", "condense_plus_context"])
async def test_llama_indexs_own_question_is_not_declined(mode):
    queries = []

    class Logged(LlamaRetriever):
        def _retrieve(self, query):
            queries.append(query.query_str)
            return [NodeWithScore(node=node) for node in NODES]

    llm = PedalLLM(models=[lambda messages: "pier of ferry 999"], checker=True, **DECLINING)
    history = [ChatMessage(role="user", content=where(2)), ChatMessage(role="assistant", content="pier 102")]
    if mode == "condense_question":
        engine = CondenseQuestionChatEngine.from_defaults(RetrieverQueryEngine.from_args(Logged(), llm), llm=llm)
    else:
        engine = CondensePlusContextChatEngine.from_defaults(Logged(), llm)
    replies = [engine.chat("And 999?", list(history)), await engine.achat("And 999?", list(history))]
    assert (queries, [reply.response for reply in replies]) == (["pier of ferry 999"] * 2, ["No idea."] * 2)


@pytest.mark.parametrize(("pier", "text"), [(102, "pier 102"), (777, "No idea.")])
async def test_a_llama_index_agents_reply_is_held_to_what_its_retriever_found(pier, text):
    def model(prompt):
        return f"pier {pier}" if "leaves from" in prompt else call_text("timetable", '{"input": "ferry"}')

    search = RetrieverTool.from_defaults(SummaryIndex(NODES).as_retriever(), name="timetable")
    agent = FunctionAgent(tools=[search], llm=PedalLLM(models=[FakeMember(model)], **DECLINING))
    assert str(await agent.run(where(2))) == text


TEMPLATES = [
    None,
    PromptTemplate("{tone} {x}: {context_str} / {query_str}").partial_format(tone="Be brief"),
    LlamaChatTemplate.from_messages([("system", "Use only {context_str}"), ("user", "{query_str}")]),
    RichPromptTemplate("Texts: {{ context_str }} Asked: {{ query_str }}"),
]


@pytest.mark.parametrize("template", TEMPLATES)
def test_the_synthesizer_shows_the_model_what_llama_indexs_own_does(template):
    member = FakeMember(careful)
    llm = PTocoLLM(models=[member])
    node = TextNode(text=TEXTS[1], metadata={"year": 2024, "owner": "Voss"}, excluded_llm_metadata_keys=["owner"])
    for make in (get_response_synthesizer, PedalSynthesizer):
        make(llm=llm, text_qa_template=template).synthesize(where(2), [NodeWithScore(node=node)])
    assert (member.prompts[0], "year: 2024" in member.prompts[0]) == (member.prompts[1], True)


def test_an_engine_can_update_the_synthesizers_template():
    model = Counted(careful)
    engine = RetrieverQueryEngine(SummaryIndex(NODES[1:2]).as_retriever(), PedalSynthesizer(models=[model]))
    engine.update_prompts({"response_synthesizer:text_qa_template": PromptTemplate("{query_str} {context_str}")})
    engine.query(where(2))
    assert model.messages == [[{"role": "user", "content": f"{where(2)} page: 1\n\n{TEXTS[1]}"}]]
    with pytest.raises(InvalidInputError, match="cannot replace a prompt"):
        PedalSynthesizer(models=[model], prompt="{context} {question}", text_qa_template=TEMPLATES[1])


def test_a_cited_number_still_points_to_its_node():
    llm = PTocoLLM(models=[FakeMember("Ferry 2 leaves from pier 102 [2].")])
    engine = CitationQueryEngine(SummaryIndex(NODES).as_retriever(), llm, response_synthesizer=PedalSynthesizer(llm))
    response = engine.query(where(2))
    assert ("pier 102" in response.source_nodes[1].text, response.metadata["confidence"] > 0.5) == (True, True)


def test_the_synthesizers_callbacks_hear_of_its_calls_as_llama_indexs_own_do():
    def counted(make):
        counter = TokenCountingHandler(tokenizer=str.split)
        synthesizer = make(llm=PTocoLLM(models=[FakeMember(careful)]), callback_manager=CallbackManager([counter]))
        synthesizer.synthesize(where(2), [NodeWithScore(node=NODES[1])])
        return len(counter.llm_token_counts), counter.total_llm_token_count

    assert counted(PedalSynthesizer) == counted(get_response_synthesizer) != (0, 0)


@pytest.mark.parametrize("streaming", [False, True])
async def test_the_synthesizer_orders_the_nodes_by_support(streaming):
    synthesizer = PedalSynthesizer(PTocoLLM(models=[FakeMember(careful)]), streaming=streaming)
    engine = RetrieverQueryEngine(SummaryIndex(NODES).as_retriever(), synthesizer)
    response, later = engine.query(where(2)), await engine.aquery(where(2))
    assert str(response) == str(await later.get_response() if streaming else later) == "pier 102"
    for one in (response, later):
        assert [node.node_id for node in one.source_nodes] == ["d1", "d0", "d2"]
        assert (one.metadata["pedal"]["sources"], one.metadata["confidence"] > 0.5) == ([SOURCE], True)


def test_a_lone_models_text_streams_from_the_synthesizer_unless_a_threshold_could_replace_it():
    def pieces(**options):
        synthesizer = PedalSynthesizer(models=[FakeMember(careful)], streaming=True, **options)
        response = synthesizer.synthesize(where(2), [NodeWithScore(node=node) for node in NODES])
        return list(response.response_gen), response.metadata["confidence"] > 0.5

    (streamed, is_sure), held = pieces(), pieces(**DECLINING)
    assert ("".join(streamed), len(streamed) > 1, is_sure, held) == ("pier 102", True, True, (["pier 102"], True))


async def test_no_nodes_is_a_doubtful_question():
    declined = await PedalSynthesizer(models=[careful], **DECLINING).asynthesize(where(2), [])
    assert (str(declined), declined.source_nodes) == ("No idea.", [])
    with pytest.raises(LowConfidenceError):
        PedalSynthesizer(models=[careful], min_confidence=0.5).synthesize(where(2), [])


def test_the_condense_question_engine_takes_the_synthesizer():
    llm = PTocoLLM(models=[FakeMember(careful)])
    engine = SummaryIndex(NODES).as_chat_engine("condense_question", llm, response_synthesizer=PedalSynthesizer(llm))
    reply = engine.chat(where(2))
    assert (reply.response, reply.source_nodes[0].node_id) == ("pier 102", "d1")


def test_every_way_in_shows_the_model_the_same_words_and_a_node_its_metadata():
    model = Counted(careful)
    pedal = Pedal(model, prompt="{context}\n\n{question}")
    pedal.ask(where(2), context=TEXTS)
    for retriever in (Timetable(), SummaryIndex(NODES).as_retriever()):
        assert pedal.replace(retriever=retriever).ask(where(2)).metadata()["sources"] == [SOURCE]
    ChatPedal(pedal=pedal).invoke(where(2), context=DOCUMENTS)
    PedalSynthesizer(pedal=pedal).synthesize(where(2), [NodeWithScore(node=node) for node in NODES])
    plain = "\n\n".join([*TEXTS, where(2)])
    paged = "\n\n".join([*(f"page: {page}\n\n{text}" for page, text in enumerate(TEXTS)), where(2)])
    assert model.asked == [plain, plain, paged, plain, paged]
