import pytest
from langchain_core.documents import Document
from langchain_core.example_selectors import BaseExampleSelector, LengthBasedExampleSelector
from langchain_core.language_models import LLM, FakeListChatModel
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import (
    ChatPromptTemplate,
    FewShotChatMessagePromptTemplate,
    FewShotPromptTemplate,
    PromptTemplate,
)
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.graph import START, MessagesState, StateGraph

from ensembles import InvalidInputError
from ensembles.members import FakeMember
from langchain_ensembles import ChatPToco, PedalChain, PTocoLLM
from tests.support.fakes import EXAMPLES, by_exemplar_set, names

both = pytest.mark.parametrize("kind", [PTocoLLM, ChatPToco])
EXAMPLE_PROMPT = PromptTemplate.from_template("In: {question}\nOut: {answer}")
LATEX = [{"question": f"x^{{{n}}}", "answer": r"\boxed{x}"} for n in range(5)]


@both
async def test_every_way_to_call(kind):
    member = by_exemplar_set(["a", "bb", "c"], names("bb"))
    chain = PedalChain(llm=kind(models=[member]), examples=EXAMPLES)
    message = chain.invoke("Why?")
    pedal = message.response_metadata["pedal"]
    assert (sorted(pedal["candidates"]), pedal["decided_by"]) == (["a", "bb", "c"], "judge")
    assert pedal["candidates"][pedal["selected"]] == message.content == "bb"
    assert pedal["usage"]["output_tokens"] == len("abbc" + "Response 1")
    assert pedal["usage"]["input_tokens"] == sum(len(prompt) + 3 for prompt in member.prompts)
    others = [await chain.ainvoke({"question": "Why?"}), *chain.batch(["A?", "B?"]), *chain.stream("Why?")]
    assert {other.content for other in [*others, *[chunk async for chunk in chain.astream("Why?")]]} == {"bb"}
    assert (chain | StrOutputParser()).invoke({"input": "Why?"}) == "bb"


def test_one_failed_candidate_of_a_foreign_text_model_fails_alone():
    class Flaky(LLM):
        @property
        def _llm_type(self):
            return "flaky"

        def _call(self, prompt, stop=None, run_manager=None):
            if "11 + 11" in prompt:
                raise ValueError("refused")
            return " fine\n\nQuestion: and another?\nAnswer: no"

    pedal = PedalChain(Flaky(), EXAMPLES, n_prompts=4).invoke("Why?").response_metadata["pedal"]
    assert (pedal["candidates"], pedal["failures"]) == (["fine"] * 3, ["ValueError: refused"])


def test_a_separate_judge():
    llm, judge = ChatPToco(models=[by_exemplar_set("abc")]), FakeListChatModel(responses=["I cannot say"])
    decided_by = PedalChain(llm, EXAMPLES, judge=judge).invoke("Why?").response_metadata["pedal"]["decided_by"]
    assert decided_by == "centrality_fallback"


@both
def test_candidates_are_greedy_and_usc_samples_whatever_the_model_was_given(kind):
    llm = kind(models=[FakeMember({"a": 0.4, "b": 0.3, "c": 0.3})], temperature=5)
    for model in (llm, llm.bind(temperature=5), llm.with_retry(), llm.bind(temperature=5).with_fallbacks([llm])):
        assert set(PedalChain(model, EXAMPLES, n_prompts=9).invoke("?").response_metadata["pedal"]["candidates"]) == {
            "a"
        }
    usc = PedalChain(llm.bind(seed=1).with_retry(), EXAMPLES, method="usc", n_prompts=9)
    first, second = (usc.invoke("?").response_metadata["pedal"]["candidates"] for _ in range(2))
    assert first == second
    assert len(set(first)) > 1
    with pytest.raises(InvalidInputError, match="no temperature"):
        PedalChain(FakeListChatModel(responses=["a"]), EXAMPLES, method="usc").invoke("?")


@pytest.mark.parametrize(
    ("examples", "ending"),
    [
        (LengthBasedExampleSelector(examples=LATEX, example_prompt=EXAMPLE_PROMPT), "\n\nQuestion: Why?\nAnswer:"),
        (
            FewShotPromptTemplate(
                examples=LATEX, example_prompt=EXAMPLE_PROMPT, suffix="In: {query}\nOut:", example_separator="\n"
            ),
            "\nIn: Why?\nOut:",
        ),
        (
            FewShotChatMessagePromptTemplate(
                examples=LATEX, example_prompt=ChatPromptTemplate([("human", "{question}"), ("ai", "{answer}")])
            ),
            "\n\nQuestion: Why?\nAnswer:",
        ),
    ],
    ids=["selector", "template", "chat template"],
)
def test_sources_of_exemplars(examples, ending):
    member = FakeMember("ok")
    PedalChain(PTocoLLM(models=[member], raw=True), examples).invoke("Why?")
    assert len(set(member.prompts)) == 3
    assert all(prompt.endswith(r"\boxed{x}" + ending) and prompt.count("boxed") == 3 for prompt in member.prompts)


def test_history_and_retrieved_documents():
    member = FakeMember("ok")
    history = [("human", "I am Al."), ("ai", "Hi.")]
    chain = PedalChain(ChatPToco(models=[member]), EXAMPLES)
    chain.invoke({"input": "Who?", "chat_history": history, "context": [Document("{one}"), Document("two")]})
    assert member.prompts[0].startswith("user:\nI am Al.\nassistant:\nHi.\nuser:\n")
    assert "Context:\n{one}\n\ntwo\n\nQuestion: Who?" in member.prompts[0]


def test_calls_nest_in_the_trace():
    collector = RunCollectorCallbackHandler()
    PedalChain(ChatPToco(models=[by_exemplar_set("abc")]), EXAMPLES).invoke("Why?", {"callbacks": [collector]})
    (run,) = collector.traced_runs
    assert (run.name, [child.name for child in run.child_runs]) == ("PedalChain", ["ChatPToco"] * 4)


def test_langgraph_streams_only_the_chosen_answer():
    chain = PedalChain(ChatPToco(models=[by_exemplar_set("abc", names("b"))]), EXAMPLES)
    graph = StateGraph(MessagesState).add_node("answer", lambda state: {"messages": [chain.invoke(state)]})
    stream = graph.add_edge(START, "answer").compile().stream({"messages": ["Why?"]}, stream_mode="messages")
    assert [message.content for message, _ in stream] == ["b"]


def test_context_reaches_the_model_with_a_chat_template_of_exemplars():
    member, turns = FakeMember("ok"), ChatPromptTemplate([("human", "{input}"), ("ai", "{output}")])
    examples = FewShotChatMessagePromptTemplate(
        examples=[{"input": n, "output": n} for n in "abcd"], example_prompt=turns
    )
    PedalChain(PTocoLLM(models=[member], raw=True), examples).invoke({"question": "Who?", "context": "Al"})
    assert member.prompts[0].endswith("Context:\nAl\n\nQuestion: Who?\nAnswer:")


@both
def test_a_cut_off_answer_says_so(kind):
    message = PedalChain(kind(models=[FakeMember("12345")], max_tokens=2), EXAMPLES).invoke("Why?")
    assert (message.content, message.response_metadata["pedal"]["finish_reason"]) == ("12", "length")


@pytest.mark.parametrize(("picked", "candidates"), [(0, 1), (1, 1), (2, 2), (3, 3), (9, 3)])
def test_a_selector_gets_the_whole_input_and_may_pick_few(picked, candidates):
    class ByTopic(BaseExampleSelector):
        def add_example(self, example):
            raise NotImplementedError

        def select_examples(self, input_variables):
            assert input_variables == {"question": "Q", "topic": "sums"}
            return EXAMPLES[:picked]

    message = PedalChain(ChatPToco(models=[FakeMember("ok")]), ByTopic()).invoke({"question": "Q", "topic": "sums"})
    assert message.response_metadata["pedal"]["candidates"] == ["ok"] * candidates
