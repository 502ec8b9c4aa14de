"""One fitted file, in every adapter."""

import pickle

import pytest
from langchain_core.runnables import ConfigurableField, RunnableLambda

import langchain_ensembles
from ensembles import InvalidInputError, LowConfidenceError, Pedal
from ensembles.members import FakeMember
from langchain_ensembles import ChatPedal, ChatPToco, PedalChain
from llama_index.llms.ensembles import PedalLLM, PedalSynthesizer, PTocoLLM
from tests.pedal.tasks import TOPICS, bag_of_words, tickets


def unsure(_):
    return "no idea"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The model knows nothing, so right answers come from the fit. The file cannot hold it, nor the embedder."""
    path = tmp_path_factory.mktemp("fitted") / "tickets.json"
    fitted = Pedal([unsure]).fit(tickets(), embedder=bag_of_words)
    fitted.save_config(path)
    return fitted, {"config_file": path, "models": [unsure], "embedder": bag_of_words}


@pytest.mark.parametrize("source", ["file", "pedal"])
def test_every_adapter_decides_as_the_fitted_pedal_does(saved, source):
    (fitted, file), row = saved, tickets()[0]
    options, question = file if source == "file" else {"pedal": fitted}, row["question"]
    expected = (row["answer"], pytest.approx(fitted.ask(question).confidence))
    for model in (
        ChatPedal(**options, temperature=0),
        PedalChain(**options),
        pickle.loads(pickle.dumps(ChatPedal(**options))),
    ):
        message = model.invoke(question)
        assert (message.content, message.response_metadata["confidence"]) == expected
        assert message.response_metadata["pedal"]["calibrated"]
    response = PedalLLM(**options).complete(question)
    assert (response.text, response.additional_kwargs["confidence"]) == expected
    assert PedalSynthesizer(**options).get_response(question, [question]) == row["answer"]


def test_only_what_leaves_the_fit_whole_can_change(saved):
    model, question = ChatPedal(**saved[1]), tickets()[0]["question"]
    strict = model.configurable_fields(min_confidence=ConfigurableField("needed")).with_config(needed=1)
    with pytest.raises(LowConfidenceError) as raised:
        strict.invoke(question)
    assert raised.value.decision.decided_by == "fitted"
    with pytest.raises(InvalidInputError, match="fit would not hold with another system"):
        model.model_copy(update={"system": "Be brief."})
    doubtful = ChatPedal([FakeMember("a"), FakeMember("b")], min_confidence=1, escalate_to=model)
    assert doubtful.invoke(question).content == tickets()[0]["answer"]


def test_a_fit_is_part_of_the_cache_key(saved):
    assert PedalLLM(pedal=saved[0]).to_dict() != PedalLLM(models=[unsure]).to_dict()


@pytest.mark.parametrize("kind", [ChatPToco, langchain_ensembles.PTocoLLM, PTocoLLM])
def test_a_ptoco_adapter_says_what_to_use_instead(kind, saved):
    for options in ({"config_file": saved[1]["config_file"]}, {"ensemble": saved[0]}):
        with pytest.raises(InvalidInputError, match="ChatPedal or PedalLLM"):
            kind(**options)


def test_a_frameworks_models_can_be_fitted_and_given_again(tmp_path):
    def models():
        return [RunnableLambda(unsure), ChatPToco([FakeMember(dict.fromkeys(TOPICS, 1))])]

    fitted, row = ChatPedal(models()).pedal.fit(tickets(), embedder=bag_of_words), tickets()[0]
    assert any("scoring labels" in voter["name"] for voter in fitted.report["voters"])
    fitted.save_config(tmp_path / "f.json")
    with pytest.raises(InvalidInputError, match="Pass models="):
        ChatPedal(config_file=tmp_path / "f.json")
    model = ChatPedal(models(), config_file=tmp_path / "f.json", embedder=bag_of_words)
    assert model.invoke(row["question"]).content == row["answer"]
