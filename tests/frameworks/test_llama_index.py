import copy
import pickle

import pytest
from llama_index.core import Document, PromptTemplate, SummaryIndex
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.callbacks import CallbackManager, TokenCountingHandler
from llama_index.core.llms import ChatMessage, ImageBlock, MockLLM
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.tools import FunctionTool
from pydantic import BaseModel

from ensembles import InvalidInputError, PToco
from ensembles.members import FakeMember
from langchain_ensembles import ChatPToco, PedalChain
from llama_index.llms.ensembles import PedalLLM, PedalSynthesizer, PTocoLLM
from tests.support.fakes import EXAMPLES, by_exemplar_set, call_text, names

QUESTION = [ChatMessage("Why?")]


class Person(BaseModel):
    name: str


def llm_of(reply, **options):
    return PTocoLLM(models=[FakeMember(reply)], **options)


@pytest.mark.parametrize("pedal", [False, True])
async def test_all_eight_methods_with_one_event_each(pedal):
    counter = TokenCountingHandler()
    manager = CallbackManager([counter])
    llm = llm_of("a🦀", callback_manager=manager)
    llm = PedalLLM(llm, EXAMPLES, callback_manager=manager) if pedal else llm
    texts = [llm.complete("Why?").text, (await llm.acomplete("Why?")).text]
    texts += [llm.chat(QUESTION).message.content, (await llm.achat(QUESTION)).message.content]
    streams = [list(llm.stream_complete("Why?")), list(llm.stream_chat(QUESTION))]
    streams += [
        [r async for r in await stream] for stream in (llm.astream_complete("Why?"), llm.astream_chat(QUESTION))
    ]
    assert {*texts, *("".join(response.delta for response in stream) for stream in streams)} == {"a🦀"}
    assert [event.completion_token_count for event in counter.llm_token_counts] == [15 if pedal else 5] * 8


def test_formatted_prompts_metadata_and_reasoning():
    member = FakeMember("<think>hm</think>Yes", window=1000)
    llm = PTocoLLM(models=[member], max_tokens=64)
    message = llm.chat(QUESTION).message
    assert ([block.block_type for block in message.blocks], message.content) == (["thinking", "text"], "Yes")
    llm.complete("as is", formatted=True)
    assert member.prompts == ["user:\nWhy?\nassistant:\n", "as is"]
    assert (llm.metadata.context_window, llm.metadata.num_output, llm.metadata.is_chat_model) == (750, 64, True)
    assert llm.count_tokens("Why?") == llm.complete("Why?").raw["usage"]["prompt_tokens"]


def test_bad_input():
    with pytest.raises(InvalidInputError, match="Did you mean 'max_tokens'"):
        llm_of("a", max_new_tokens=3)
    with pytest.raises(InvalidInputError, match="own chat template"):
        llm_of("a", messages_to_prompt=str)
    with pytest.raises(InvalidInputError, match=r"text only.*image"):
        llm_of("a").chat([ChatMessage(blocks=[ImageBlock(image=b"AAAA")])])
    with pytest.raises(InvalidInputError, match="Did you mean 'n_shots'"):
        PedalLLM(llm_of("a"), EXAMPLES, nshots=2)
    with pytest.raises(InvalidInputError, match=r"must contain \{context\}"):
        PedalSynthesizer(llm_of("a"), EXAMPLES, prompt="{examples} {question}")


def test_copies_and_pickles(folders, tmp_path):
    live = llm_of("a")
    with pytest.raises(InvalidInputError, match="live objects"):
        pickle.dumps(live)
    assert live.complete("Q").text == copy.deepcopy(live).complete("Q").text == "a"
    PToco(folders).save_config(tmp_path / "e.json")
    llm = PedalLLM(PTocoLLM(config_file=tmp_path / "e.json", max_tokens=3), EXAMPLES)
    assert pickle.loads(pickle.dumps(llm)).complete("Q").text == llm.complete("Q").text


@pytest.mark.parametrize(("max_tokens", "expected"), [(256, ["/data/tmp/x"]), (62, [])])
@pytest.mark.parametrize("streaming", [False, True])
async def test_an_agent_runs_whole_calls_only(streaming, max_tokens, expected):
    deleted = []

    def delete(path: str) -> str:
        """Delete a file."""
        deleted.append(path)
        return "RESULT"

    call = call_text("delete", '{"path": "/data/tmp/x"}')
    llm = llm_of(lambda prompt: "Done." if "RESULT" in prompt else call, max_tokens=max_tokens)
    result = await FunctionAgent(tools=[delete], llm=llm, streaming=streaming).run("Clean up")
    assert (deleted, str(result)) == (expected, "Done." * len(expected))


def test_a_history_may_hold_its_calls_in_openais_shape():
    member, call = FakeMember("ok"), {"id": "1", "function": {"name": "tide", "arguments": '{"port": "A"}'}}
    asked = ChatMessage(role="assistant", additional_kwargs={"tool_calls": [call]})
    PTocoLLM([member]).chat([*QUESTION, asked, ChatMessage("9:30", role="tool")])
    assert call_text("tide", '{"port": "A"}') in member.prompts[0]


def test_a_required_tool():
    llm, tool = llm_of("No."), FunctionTool.from_defaults(lambda: 1, name="one", description="One.")
    assert llm.get_tool_calls_from_response(llm.chat_with_tools([tool], "Q", tool_required=True))[0].tool_name == "one"


async def test_structured_prediction_is_forced_even_when_streamed():
    llm = llm_of({"I would rather chat": 0.9, call_text("Person", '{"name": "Zoë"}'): 0.1})
    prompt = PromptTemplate("Who?")
    results = [llm.structured_predict(Person, prompt), await llm.astructured_predict(Person, prompt)]
    results.append(list(llm.stream_structured_predict(Person, prompt))[-1])
    results.append([item async for item in await llm.astream_structured_predict(Person, prompt)][-1])
    assert [*results, llm.as_structured_llm(Person).complete("Who?").raw] == [Person(name="Zoë")] * 5


def test_pedal_gives_the_same_result_as_in_langchain():
    ensemble = PToco([by_exemplar_set("abc", "Response 2")])
    expected = PedalChain(ChatPToco(ensemble=ensemble), EXAMPLES, seed=4).invoke("Why?")
    response = PedalLLM(PTocoLLM(ensemble=ensemble), EXAMPLES, seed=4).complete("Why?")
    assert response.additional_kwargs["pedal"] == expected.response_metadata["pedal"]
    assert response.raw["usage"]["total_tokens"] == expected.response_metadata["pedal"]["usage"]["total_tokens"]


def test_pedal_wraps_any_llm_for_an_engine():
    llm = PedalLLM(MockLLM(max_tokens=2), EXAMPLES)
    assert str(SummaryIndex.from_documents([Document(text="Sky.")]).as_query_engine(llm=llm).query("?")) == "text text"
    assert llm.metadata.context_window < MockLLM().metadata.context_window


@pytest.mark.parametrize("streaming", [False, True])
async def test_the_synthesizer_keeps_sources_and_candidates(streaming):
    llm = PTocoLLM(models=[by_exemplar_set("abc", names("b"))])
    retriever = SummaryIndex.from_documents([Document(text="The {sky} is blue.")]).as_retriever()
    engine = RetrieverQueryEngine(retriever, PedalSynthesizer(llm, EXAMPLES, streaming=streaming))
    response, later = engine.query("Why?"), await engine.aquery("Why?")
    assert str(response) == str(await later.get_response() if streaming else later) == "b"
    for one in (response, later):
        assert (one.source_nodes[0].text, one.metadata["pedal"]["decided_by"]) == ("The {sky} is blue.", "judge")


def test_the_synthesizer_copes_with_more_context_than_fits():
    member = FakeMember(lambda prompt: "The code is 7." if "code is 7" in prompt else "Unknown.", window=2000)
    texts = ["a " * 1500, "The code is 7.", "b " * 1500]
    answer = PedalSynthesizer(PTocoLLM(models=[member], max_tokens=20), EXAMPLES).get_response("Code?", texts)
    assert answer == "The code is 7."
    assert max(map(len, member.prompts)) < 2000
