"""Changing an adapter's options after it is made, and telling adapters apart."""

import pickle

import pytest
from langchain_core.runnables import ConfigurableField
from llama_index.core.extractors import SummaryExtractor
from llama_index.core.ingestion import IngestionCache, IngestionPipeline
from llama_index.core.schema import TextNode

import langchain_ensembles
from ensembles import InvalidInputError, PToco
from ensembles.members import FakeMember
from langchain_ensembles import ChatPToco
from llama_index.llms.ensembles import PedalLLM, PTocoLLM
from tests.support.fakes import EXAMPLES

langchain = pytest.mark.parametrize("kind", [ChatPToco, langchain_ensembles.PTocoLLM])
every = pytest.mark.parametrize("kind", [ChatPToco, langchain_ensembles.PTocoLLM, PTocoLLM])


def rivals(kind, **options):
    return kind(models=[FakeMember("aaa"), FakeMember("bbb", window=999)], weights=[2, 1], **options)


def answer(model):
    output = model.complete("Q").text if isinstance(model, PTocoLLM) else model.invoke("Q")
    return getattr(output, "content", output)


@every
def test_a_copy_takes_other_weights_on_the_same_members(kind):
    model = rivals(kind, top_k=3)
    copy = model.model_copy(update={"weights": [1, 2], "max_tokens": 2})
    assert (answer(copy), answer(model)) == ("bb", "aaa")
    assert (copy.ensemble.members, copy.weights, copy.top_k) == (model.ensemble.members, [1, 2], 3)
    assert model.model_copy(update={"weights": None}).ensemble.vote_options["weights"] is None
    assert model.model_copy(update={"stop": "!"}).stop == ["!"]
    assert model.model_copy(update={"temperature": 1}).ensemble is model.ensemble


@every
def test_assignment_changes_the_ensemble_too(kind):
    model = rivals(kind)
    model.weights = [1, 2]
    assert answer(model) == "bbb"
    model.ensemble = PToco([FakeMember("c")])
    assert (answer(model), model.weights) == ("c", None)


@every
@pytest.mark.parametrize(
    ("update", "message"),
    [
        ({"wieghts": [1, 2]}, "Did you mean 'weights'"),
        ({"weights": [1]}, "Give 2 weights"),
        ({"temperature": -1}, "Invalid temperature"),
        ({"ensemble": "a name"}, "must be a PToco"),
    ],
)
def test_a_bad_update_is_refused(kind, update, message):
    with pytest.raises(InvalidInputError, match=message):
        rivals(kind).model_copy(update=update)


def test_an_update_is_checked_like_an_argument():
    with pytest.raises(InvalidInputError, match="use PTocoLLM"):
        rivals(ChatPToco).model_copy(update={"raw": True})
    with pytest.raises(InvalidInputError, match="own chat template"):
        rivals(PTocoLLM).model_copy(update={"messages_to_prompt": str})
    with pytest.raises(ValueError, match="streaming"):
        rivals(ChatPToco).model_copy(update={"streaming": "perhaps"})


def test_a_copy_looks_up_its_own_window():
    model = rivals(ChatPToco)
    assert model.profile["max_input_tokens"] == 999
    assert model.model_copy(update={"ensemble": PToco([FakeMember("c", window=50)])}).profile["max_input_tokens"] == 50


@langchain
def test_configurable_fields(kind):
    fields = {name: ConfigurableField(name) for name in ("weights", "rule", "max_tokens")}
    model = rivals(kind).configurable_fields(**fields)
    assert {spec.id: spec.default for spec in model.config_specs}["weights"] == [2, 1]
    assert answer(model.with_config(weights=[1, 2], max_tokens=1)) == "b"
    assert (answer(model.with_config(max_tokens=2)), answer(model)) == ("aa", "aaa")
    configured, _ = model.prepare({"configurable": {"rule": "byte_mean"}})
    assert (configured.ensemble.vote_options["rule"], configured.ensemble.members) == (
        "byte_mean",
        model.ensemble.members,
    )


@every
def test_a_changed_copy_pickles(kind, folders):
    copy = kind(models=folders).model_copy(update={"weights": [1, 3]})
    assert pickle.loads(pickle.dumps(copy)).ensemble.vote_options["weights"] == [1, 3]


def test_the_ingestion_cache_tells_ensembles_apart():
    cache, model = IngestionCache(), rivals(PTocoLLM)

    def summary(llm):
        pipeline = IngestionPipeline(transformations=[SummaryExtractor(llm=llm, show_progress=False)], cache=cache)
        return pipeline.run(nodes=[TextNode(text="Sky.", id_="1")])[0].metadata["section_summary"]

    other = model.model_copy(update={"weights": [1, 2]})
    llms = [
        model,
        other,
        PTocoLLM(models=[FakeMember("c")]),
        model,
        PedalLLM(model, EXAMPLES),
        PedalLLM(other, EXAMPLES),
    ]
    assert list(map(summary, llms)) == ["aaa", "bbb", "c", "aaa", "aaa", "bbb"]
    assert len(model.ensemble.members[0].prompts) == 2 + 2 * 3  # the second run of `model` was cached


def test_a_dictionary_and_its_ensemble_make_the_model_again():
    model = rivals(PTocoLLM, max_tokens=2)
    assert answer(PTocoLLM.from_json(model.to_json(), ensemble=model.ensemble)) == "aa"
