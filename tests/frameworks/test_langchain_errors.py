import pickle

import pytest
from langchain_core import exceptions

import ensembles
from ensembles.members import FakeMember
from langchain_ensembles import ChatPedal, ChatPToco, PedalChain, PTocoLLM
from langchain_ensembles.errors import langchain_errors
from tests.support.fakes import EXAMPLES, GatedMember

MAKERS = [
    ChatPToco,
    PTocoLLM,
    lambda models: ChatPedal(models, max_attempts=1),
    lambda models: PedalChain(ChatPToco(models), EXAMPLES, max_attempts=1),
]
every = pytest.mark.parametrize("make", MAKERS, ids=["ChatPToco", "PTocoLLM", "ChatPedal", "PedalChain"])


@pytest.mark.parametrize(
    ("ours", "theirs", "retryable"),
    [
        (ensembles.QueueFullError, exceptions.ModelRateLimitError, True),
        (ensembles.RequestTimeoutError, exceptions.ModelTimeoutError, True),
        (ensembles.MemberUnavailableError, exceptions.ModelConnectionError, True),
        (ensembles.InvalidInputError, exceptions.ModelInvalidRequestError, False),
        (ensembles.ContextOverflowError, exceptions.ContextOverflowError, False),
        (ensembles.MemberError, exceptions.ModelError, False),
        (ensembles.IncompleteOutputError, exceptions.ModelError, False),
    ],
)
def test_an_error_is_of_both_trees_and_keeps_what_it_holds(ours, theirs, retryable):
    error, cause = ours("why"), OSError()
    error.detail = 7
    with pytest.raises(theirs) as raised, langchain_errors():
        raise error from cause
    assert raised.value.__cause__ is cause
    for one in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert (isinstance(one, ours), isinstance(one, theirs)) == (True, True)
        assert (str(one), one.detail, one.is_retryable) == ("why", 7, retryable)


async def errors_on_every_path(model, prompt, **options):
    async def astream():
        return [chunk async for chunk in model.astream(prompt, **options)]

    caught = [*model.batch([prompt], return_exceptions=True, **options)]
    caught += await model.abatch([prompt], return_exceptions=True, **options)
    for call in (
        lambda: model.invoke(prompt, **options),
        lambda: model.batch([prompt] * 2, **options),
        lambda: list(model.stream(prompt, **options)),
    ):
        with pytest.raises(ensembles.EnsembleError) as raised:
            call()
        caught.append(raised.value)
    for call in (lambda: model.ainvoke(prompt, **options), lambda: model.abatch([prompt] * 2, **options), astream):
        with pytest.raises(ensembles.EnsembleError) as raised:
            await call()
        caught.append(raised.value)
    return caught


@every
@pytest.mark.parametrize(("prompt", "options"), [(" ", {}), ("Q", {"top_a": 1}), ("Q", {"response_format": 3})])
async def test_bad_input_on_every_path(make, prompt, options):
    caught = await errors_on_every_path(make([FakeMember("a")]), prompt, **options)
    assert [isinstance(error, exceptions.ModelInvalidRequestError) for error in caught] == [True] * 8


@every
async def test_an_unavailable_member_on_every_path(make):
    def down(_):
        raise ensembles.MemberUnavailableError("down")

    caught = await errors_on_every_path(make([FakeMember(down)]), "Q")
    assert [isinstance(error, exceptions.ModelConnectionError) for error in caught] == [True] * 8


@every
def test_a_time_out(make):
    member = GatedMember("a")
    with pytest.raises(exceptions.ModelTimeoutError):
        make([member]).invoke("Q", timeout=0.01)
    member.gate.set()


def test_making_and_binding_raise_them_too():
    model = ChatPToco([FakeMember("a")])
    for call in (
        lambda: model.bind_tools([], tool_choice="missing"),
        lambda: model.with_structured_output(None),
        lambda: ChatPToco([]),
    ):
        with pytest.raises(exceptions.ModelInvalidRequestError):
            call()
