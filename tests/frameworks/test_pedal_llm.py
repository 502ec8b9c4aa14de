import pickle

import pytest
from llama_index.core import Document, PromptTemplate, SummaryIndex
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.base.llms.types import ToolCallBlock
from llama_index.core.llms import ChatMessage
from llama_index.core.llms.mock import MockFunctionCallingLLM, MockLLM
from llama_index.core.query_engine import RetrieverQueryEngine
from pydantic import BaseModel

from ensembles import InvalidInputError, LowConfidenceError
from ensembles.members import FakeMember
from llama_index.llms.ensembles import PedalLLM, PedalSynthesizer, PTocoLLM
from tests.support.fakes import EXAMPLES, call_text

PROMPT = PromptTemplate("Who?")


class Person(BaseModel):
    name: str


def members(*replies):
    return [FakeMember(reply) for reply in replies]


def hosted(reply):
    """Another provider's LLM. `reply` makes text, or a tool's name and arguments, of the messages and tools."""

    def respond(messages, tools=(), **_):
        answer = reply(messages, tools) if callable(reply) else reply
        if isinstance(answer, str):
            return ChatMessage(answer, role="assistant")
        call = ToolCallBlock(tool_call_id="1", tool_name=answer[0], tool_kwargs=answer[1])
        return ChatMessage(role="assistant", blocks=[call])

    return MockFunctionCallingLLM(response_generator=respond, is_chat_model=True)


async def test_a_vote_over_every_kind_of_model():
    llm = PedalLLM(
        models=[FakeMember("b", window=400), PTocoLLM(members("a")), hosted("a"), lambda _: "a"], max_tokens=9
    )
    for response in (llm.complete("Q"), await llm.acomplete("Q"), *llm.stream_complete("Q")):
        assert (response.text, response.additional_kwargs["confidence"]) == ("a", 0.75)
        assert response.additional_kwargs["pedal"]["candidates"] == ["b", "a", "a", "a"]
    assert (llm.metadata.context_window, llm.metadata.num_output) == (300, 9)
    with pytest.raises(InvalidInputError, match="Did you mean 'max_tokens'"):
        llm.complete("Q", max_token=1)


def test_exemplars_are_turns_and_variables_are_keywords():
    seen, rows = [], [{"question": "q", "context": "c", "answer": "a"}]
    model = hosted(lambda messages, _: seen.extend(messages) or "ok")
    llm = PedalLLM([model], rows, system="S", prompt="{context}|{question}", n_prompts=1, n_shots=1)
    llm.complete("Q", context="C")
    turns = [(one.role.value, one.content) for one in seen]
    assert turns == [("system", "S"), ("user", "c|q"), ("assistant", "a"), ("user", "C|Q")]


async def test_objects_are_voted_on_as_values():
    def by_tool(_, tools):
        assert tools[0].metadata.get_parameters_dict()["required"] == ["name"]
        return tools[0].metadata.name, {"name": "Zoë"}

    llm = PedalLLM(models=[*members('{"name": "Al"}', '{"name": "Zoë"}'), hosted(by_tool), MockLLM(max_tokens=2)])
    results = [llm.structured_predict(Person, PROMPT), await llm.astructured_predict(Person, PROMPT)]
    results += [*llm.stream_structured_predict(Person, PROMPT), llm.as_structured_llm(Person).complete("Who?").raw]
    results += llm.stream_structured_predict(Person, PROMPT, {"stream_partial": True})
    assert results == [Person(name="Zoë")] * 5


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("form", ["turns", "text", "text over another LLM"])
async def test_an_agent_runs_the_winning_call(form, streaming):
    looked_up = []

    def look_up(who: str) -> str:
        """Look a person up."""
        looked_up.append(who)
        return "RESULT"

    def local(who):
        call = call_text("look_up", f'{{"who": "{who}"}}')
        return FakeMember(lambda prompt: "Done." if "RESULT" in prompt else call)

    other = hosted(lambda messages, _: "Done." if messages[-1].role == "tool" else ("look_up", {"who": "Zoë"}))
    if form == "turns":
        llm = PedalLLM(models=[local("Al"), local("Zoë"), other])
    else:
        llm = PedalLLM(PTocoLLM([local("Zoë")]) if form == "text" else other, EXAMPLES)
    result = await FunctionAgent(tools=[look_up], llm=llm, streaming=streaming).run("Q")
    assert (looked_up, str(result)) == (["Zoë"], "Done.")


def test_the_text_form_asks_for_an_object_in_its_prompt():
    (member,) = members('{"name": "Zoë"}')
    assert PedalLLM(PTocoLLM([member]), EXAMPLES).structured_predict(Person, PROMPT) == Person(name="Zoë")
    assert "Question: Who?\n\n\nHere's a JSON schema to follow" in member.prompts[0]


def test_doubt_is_escalated_or_raised():
    llm = PedalLLM(models=members("a", "b"), min_confidence=0.9)
    with pytest.raises(LowConfidenceError) as raised:
        llm.complete("Q")
    assert raised.value.decision.candidates == ["a", "b"]
    assert llm.model_copy(update={"escalate_to": hosted("sure")}).complete("Q").text == "sure"


def test_its_dictionary_covers_examples_options_and_inner_models():
    inner, other = PTocoLLM(members("a")), PTocoLLM(members("b"))
    llms = [PedalLLM(inner, EXAMPLES), PedalLLM(other, EXAMPLES), PedalLLM(inner, EXAMPLES[1:])]
    llms += [PedalLLM(inner, EXAMPLES, seed=1), PedalLLM(inner, EXAMPLES, judge=other), PedalLLM([inner], EXAMPLES)]
    llms += [PedalLLM(inner.model_copy(update=one), EXAMPLES) for one in ({"max_tokens": 1}, {"system_prompt": "S"})]
    llms += [PedalLLM(MockLLM(max_tokens=n), EXAMPLES) for n in (1, 2)] + [PedalLLM(inner, EXAMPLES, top_p=0.5)]
    assert len({llm.to_json() for llm in llms}) == len(llms)
    assert PedalLLM(inner, EXAMPLES).to_dict() == llms[0].to_dict()


def test_a_copy_takes_another_llm():
    llm = PedalLLM(PTocoLLM(members("a")), EXAMPLES)
    assert (llm.model_copy(update={"llm": hosted("b")}).complete("Q").text, llm.complete("Q").text) == ("b", "a")
    mock = PedalLLM(models=[MockLLM(max_tokens=1)])
    assert pickle.loads(pickle.dumps(mock)).to_dict() == mock.to_dict()


def test_the_synthesizer_over_several_models_doubts_only_its_final_answer():
    def reader(otherwise):
        return FakeMember(lambda prompt: "The code is 7." if "code is 7" in prompt else otherwise, window=2000)

    models = [reader("No."), reader("Unknown.")]
    synthesizer = PedalSynthesizer(models=models, min_confidence=1, max_tokens=20, passages=False)
    assert synthesizer.get_response("Code?", ["a " * 1500, "The code is 7.", "b " * 1500]) == "The code is 7."
    with pytest.raises(LowConfidenceError):
        synthesizer.get_response("Code?", ["a"])
    retriever = SummaryIndex.from_documents([Document(text="The code is 7.")]).as_retriever()
    assert RetrieverQueryEngine(retriever, synthesizer).query("Code?").metadata["confidence"] == 1
