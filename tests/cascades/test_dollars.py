"""`decision.calls` and `decision.cost`."""

import json

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from ensembles import InvalidInputError, LowConfidenceError, Pedal, Usage
from ensembles.members import FakeMember
from langchain_ensembles import ChatPedal
from tests.cascades.models import down, rows, saying, tripling
from tests.support import providers

USAGE = {
    "input_tokens": 9000,
    "output_tokens": 500,
    "total_tokens": 9500,
    "input_token_details": {"cache_read": 8000},
    "output_token_details": {"reasoning": 480},
}
PRICE = {"input": 1, "output": 10}


def hosted(model, text="Oslo", provider="openai", usage=USAGE):
    details = {"model_name": model, "model_provider": provider}
    return GenericFakeChatModel(messages=iter([AIMessage(text, usage_metadata=usage, response_metadata=details)]))


def test_a_listed_model_is_priced_with_its_cached_tokens():
    (call,) = Pedal(hosted("gpt-4o-mini-2024-07-18")).ask("?").calls
    assert (call.model, call.usage) == ("gpt-4o-mini-2024-07-18", Usage(9000, 500, 8000, 0, 480))
    assert call.cost == pytest.approx((1000 * 0.15 + 8000 * 0.075 + 500 * 0.6) / 1e6)


def test_a_reply_names_every_model_that_was_paid():
    prices = {"a": PRICE, "b": PRICE | {"cache_read": 0}, "dear": {"input": 10, "output": 100}}
    model = ChatPedal([hosted("a", "Bergen"), hosted("b")], min_confidence=1, escalate_to=hosted("dear"), prices=prices)
    reply = model.invoke("?")
    details = json.loads(json.dumps(reply.response_metadata["pedal"]))
    assert {call["model"]: call["cost"] for call in details["calls"]} == pytest.approx(
        {"a": 0.014, "b": 0.006, "dear": 0.14}
    )
    assert details["cost"] == pytest.approx(0.16)
    assert reply.usage_metadata["input_token_details"]["cache_read"] == 8000


@pytest.mark.parametrize(
    "model",
    [
        lambda: hosted("a-model-of-our-own"),
        lambda: hosted("gpt-4o-mini", usage=None),
        lambda: hosted("deepseek-r1", provider="ollama"),
        lambda: hosted("deepseek-r1", provider="openai"),
        lambda: hosted("gpt-oss-120b", provider="openai"),
        lambda: saying("Oslo", "gpt-4o-mini"),
        lambda: FakeMember("Oslo", name="gpt-4o-mini"),
    ],
)
def test_an_unknown_price_is_none_and_so_is_any_sum_with_it(model):
    decision = Pedal([hosted("gpt-4o-mini"), model()]).ask("?")
    assert (decision.calls[0].cost > 0, decision.calls[1].cost, decision.cost) == (True, None, None)


def test_the_judge_an_inner_pedal_and_a_raised_answer_are_billed_and_an_outage_is_not():
    cheap, prices = [saying("Oslo", "a"), saying("Bergen", "b")], {"a": PRICE, "b": PRICE}
    assert [call.model for call in Pedal(cheap, judge=saying("1", "judge")).ask("?").calls] == ["a", "b", "judge"]
    inner = Pedal(saying("Oslo", "inner"), prices={"inner": PRICE})
    decision = Pedal(
        [*cheap, down(ConnectionError())], None, None, None, None, 1, inner, prices=prices, max_attempts=1
    ).ask("?")
    assert [(call.model, call.estimated) for call in decision.calls] == [("a", True), ("b", True), ("inner", True)]
    with pytest.raises(LowConfidenceError) as raised:
        Pedal(cheap, min_confidence=1, prices=prices).ask("?")
    assert 0 < raised.value.decision.cost < decision.cost


@pytest.mark.parametrize("price", [{"input": 1}, {"input": -1, "output": 1}, PRICE | {"cached": 1}, 3])
def test_a_bad_price_is_refused(price):
    with pytest.raises(InvalidInputError, match="prices"):
        Pedal(saying("Oslo"), prices={"model": price})


def test_a_fit_reports_dollars_where_they_are_known():
    def cost(**options):
        return Pedal(tripling("a", 0.1), **options).fit(rows(range(100, 160)), embedder=None).report["fitted"]["cost"]

    assert cost() is None
    assert cost(prices={"a": {"input": 0, "output": 1}}) == pytest.approx(14e-6, rel=0.1)


def test_a_named_model_is_priced_before_and_after_it_is_asked(monkeypatch, caplog):
    with providers.Provider(providers.OpenAIChat()) as provider:
        monkeypatch.setenv("OPENAI_API_KEY", "key")
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        fitted = Pedal("openai:gpt-4o-mini", escalate_to="openai:gpt-4o").fit(map(str, range(100)), max_loss=0)
    assert fitted.report["saving"] == pytest.approx(1 - 0.15 / 2.5)
    assert "will cost about $0.32" in caplog.text  # 100 replies of 300 tokens, at $0.60 and at $10 a million


def test_prices_for_none_of_the_models_are_not_passed_over():
    def cheap(messages):
        return "a"

    with pytest.warns(UserWarning, match=r"prices is for \['chepa'\]"):
        assert Pedal(cheap, prices={"chepa": {"input": 1, "output": 1}}).ask("?").cost is None
