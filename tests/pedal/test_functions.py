"""A function is a backend like the others."""

import asyncio
import pickle
import threading

import pytest

from ensembles import InvalidInputError, Pedal, RequestTimeoutError
from ensembles.backends.calls import MAX_OPEN_CALLS

SCHEMA = {"type": "object", "properties": {"team": {"enum": ["billing", "returns"]}}, "required": ["team"]}
QUESTIONS = [f"Question {number}?" for number in range(3 * MAX_OPEN_CALLS)]


def echo(messages):
    return messages[-1]["content"]


def test_it_gets_the_schema_as_an_argument_or_else_in_its_messages():
    def takes_it(messages, json_schema):
        return {"team": json_schema["properties"]["team"]["enum"][1]}

    def reads_it(messages):
        return {"team": "billing"} if '"returns"' in messages[0]["content"] else "It is for the payments team."

    assert Pedal(takes_it).ask("Whose?", json_schema=SCHEMA).value == {"team": "returns"}
    assert Pedal(reads_it).ask("Whose?", json_schema=SCHEMA).value == {"team": "billing"}


async def test_it_obeys_the_timeout():
    released = threading.Event()

    async def waits(messages):
        await asyncio.Event().wait()

    for function in (lambda messages: released.wait(), waits):
        with pytest.raises(RequestTimeoutError, match=r"timeout=0\.05"):
            await Pedal(function, timeout=0.05).aask("?")
        with pytest.raises(RequestTimeoutError):
            Pedal(function, timeout=0.05).ask("?")
    released.set()


@pytest.mark.parametrize("kind", [TimeoutError, StopIteration, KeyboardInterrupt])
def test_what_it_raises_reaches_the_caller(kind):
    def fails(messages):
        raise kind("its own")

    with pytest.raises((kind, RuntimeError)) as raised:  # a generator wraps StopIteration
        Pedal(fails, max_attempts=1).ask("?")
    assert "its own" in (str(raised.value), str(raised.value.__cause__))


async def test_a_cancelled_batch_makes_no_further_call_and_hung_ones_hold_up_nothing_else():
    made, released = [], threading.Event()

    def hangs(messages):
        made.append(messages)
        released.wait()
        return "late"

    pedal = Pedal(hangs)
    task = asyncio.create_task(pedal.aask_many(QUESTIONS))
    while len(made) < MAX_OPEN_CALLS:
        await asyncio.sleep(0.01)
    assert (await Pedal(echo).aask("Still there?")).text == "Still there?"
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
    released.set()
    assert (await pedal.aask("One more?")).text == "late"
    assert len(made) == MAX_OPEN_CALLS + 1


async def test_separate_questions_share_the_bound_on_open_calls():
    open_calls, is_full = [0], asyncio.Event()

    async def model(messages):
        open_calls.append(open_calls[-1] + 1)
        if open_calls[-1] == MAX_OPEN_CALLS:
            asyncio.get_running_loop().call_later(0.2, is_full.set)
        await is_full.wait()
        open_calls.append(open_calls[-1] - 1)
        return "a"

    pedal = Pedal(model)
    await asyncio.gather(*map(pedal.aask, QUESTIONS))
    assert max(open_calls) == MAX_OPEN_CALLS


def test_an_async_one_keeps_one_event_loop_and_may_ask_a_pedal_itself():
    loops, inner = set(), Pedal(echo)

    async def model(messages):
        loops.add(asyncio.get_running_loop())
        return inner.ask(messages).text

    pedal = Pedal(model)
    decisions = [pedal.ask("a"), *pedal.ask_many(["b", "c"]), asyncio.run(pedal.aask("d"))]
    assert ([decision.text for decision in decisions], len(loops)) == (["a", "b", "c", "d"], 1)


def test_one_that_has_been_used_pickles():
    pedal = Pedal(echo)
    pedal.ask("a")
    assert pickle.loads(pickle.dumps(pedal)).ask("b").text == "b"


def test_a_providers_keyword_reaches_it_or_is_refused_by_name():
    def takes_it(messages, reasoning_effort):
        return reasoning_effort

    def ask(function):
        pedal = Pedal(function)
        return pedal.run(pedal.steps("?", options={"reasoning_effort": "low"}))

    assert ask(takes_it).text == "low"
    with pytest.raises(InvalidInputError, match="function echo: 'reasoning_effort'"):
        ask(echo)
