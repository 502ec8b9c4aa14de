"""An error inside a LlamaIndex engine reaches the caller, and never turns into "Empty Response"."""

import pickle

import pytest
from llama_index.core import Document, SummaryIndex

from ensembles.errors import ContextOverflowError, InvalidInputError, MemberError
from ensembles.members import FakeMember
from llama_index.llms.ensembles import PedalLLM, PTocoLLM


def engine_over(text, llm, **options):
    return SummaryIndex.from_documents([Document(text=text)]).as_query_engine(llm=llm, **options)


@pytest.mark.parametrize("kind", [PedalLLM, PTocoLLM])
async def test_an_overflow_is_raised(kind):
    engine = engine_over("918273645 " * 400, kind(models=[FakeMember("Meter 4.", window=2048)], max_tokens=16))
    with pytest.raises(ContextOverflowError, match="2048"):
        engine.query("Which meter ran highest?")
    with pytest.raises(ContextOverflowError, match="2048") as caught:
        await engine.aquery("Which meter ran highest?")
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), ContextOverflowError)


@pytest.mark.parametrize("options", [{}, {"structured_answer_filtering": True}])
def test_a_missing_variable_is_raised(options):
    llm = PedalLLM(models=[FakeMember("Pier 7.")], prompt="{timetable}\n\nAsked: {question}")
    with pytest.raises(InvalidInputError, match="timetable"):
        engine_over("The ferry leaves from pier 7.", llm, **options).query("From where?")


def test_a_models_own_value_error_is_raised():
    def model(messages):
        raise ValueError("The key has expired.")

    with pytest.raises(MemberError, match="The key has expired"):
        engine_over("The ferry leaves from pier 7.", PedalLLM(models=[model])).query("From where?")
