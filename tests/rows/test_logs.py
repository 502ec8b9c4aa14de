"""Calls and conversations, as each provider and framework logs them."""

import csv
import json

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage, messages_to_dict
from langchain_core.tools import tool
from llama_index.core.base.llms.types import ChatMessage, ThinkingBlock, ToolCallBlock
from llama_index.core.tools import FunctionTool, ToolSelection

from ensembles import InvalidInputError, ToolCall
from ensembles.rows.files import rows_of

CALL = {"name": "water", "arguments": {"bed": 3}}
OPENAI_CALL = {"id": "c1", "type": "function", "function": {"name": "water", "arguments": '{"bed": 3}'}}
ANTHROPIC_CALL = {"type": "tool_use", "id": "c1", "name": "water", "input": {"bed": 3}}
LANGCHAIN_CALL = {"name": "water", "args": {"bed": 3}, "id": "c1"}
LLAMA_CALL = ToolCallBlock(tool_call_id="c1", tool_name="water", tool_kwargs={"bed": 3})
RESPONSES_CALL = {"type": "function_call", "id": "fc", "call_id": "c1", "name": "water", "arguments": '{"bed": 3}'}

OPENAI = [
    {"role": "system", "content": "Garden."},
    {"role": "user", "content": "Water bed 3."},
    {"role": "assistant", "content": "", "tool_calls": [OPENAI_CALL]},
    {"role": "tool", "content": "Wet.", "tool_call_id": "c1"},
    {"role": "assistant", "content": "Done."},
    {"role": "user", "content": "Thanks."},
    {"role": "assistant", "content": "Welcome."},
]
RESPONSES = [
    {"role": "developer", "content": [{"type": "input_text", "text": "Garden."}]},
    OPENAI[1],
    {"type": "reasoning", "summary": []},
    RESPONSES_CALL,
    {"type": "function_call_output", "call_id": "c1", "output": "Wet."},
    *OPENAI[4:],
]
ANTHROPIC = [
    OPENAI[1],
    {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}, ANTHROPIC_CALL]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "Wet."}]},
    *OPENAI[4:],
]
LANGCHAIN = [
    SystemMessage("Garden."),
    HumanMessage("Water bed 3."),
    AIMessage([ANTHROPIC_CALL], tool_calls=[LANGCHAIN_CALL]),
    ToolMessage("Wet.", tool_call_id="c1"),
    AIMessage("Done."),
    HumanMessage("Thanks."),
    AIMessage("Welcome."),
]
LLAMA_INDEX = [
    *(ChatMessage(**message) for message in OPENAI[:2]),
    ChatMessage(role="assistant", blocks=[ThinkingBlock(content="Hm."), LLAMA_CALL]),
    ChatMessage(role="tool", content="Wet.", additional_kwargs={"tool_call_id": "c1"}),
    *(ChatMessage(**message) for message in OPENAI[4:]),
]


@pytest.mark.parametrize(
    "logged",
    [
        OPENAI_CALL,
        json.dumps([OPENAI_CALL]),
        RESPONSES_CALL,
        ANTHROPIC_CALL,
        LANGCHAIN_CALL,
        LLAMA_CALL,
        ToolSelection(tool_id="c1", tool_name="water", tool_kwargs={"bed": 3}),
        ToolCall("c1", "water", {"bed": 3}),
        OPENAI[2],
        LANGCHAIN[2],
    ],
)
def test_a_logged_call(logged):
    (row,) = rows_of([{"question": "Q", "answer": logged}])
    assert (row.answer, row.solution) == (CALL, json.dumps(CALL))


@pytest.mark.parametrize(
    "answer", [{"name": "ls", "args": ["-l"]}, {"name": "Al", "input": {}}, {"role": "cook", "content": "soup"}]
)
def test_an_object_that_only_resembles_a_log_is_kept(answer):
    assert rows_of([{"question": "Q", "answer": answer}])[0].answer == answer


@pytest.mark.parametrize(
    "record",
    [
        {"messages": OPENAI},
        {"messages": RESPONSES},
        {"messages": ANTHROPIC, "system": [{"type": "text", "text": "Garden."}]},
        {"messages": LANGCHAIN},
        {"messages": [message.model_dump() for message in LANGCHAIN]},
        {"messages": messages_to_dict(LANGCHAIN)},
        {"messages": dumpd(LANGCHAIN)},
        {"messages": LLAMA_INDEX},
        {"messages": [message.model_dump() for message in LLAMA_INDEX]},
    ],
)
def test_each_turn_of_the_assistant_is_a_row(record):
    assert [(row.before, row.question, row.after, row.answer) for row in rows_of([record])] == [
        (OPENAI[:1], "Water bed 3.", [], CALL),
        (OPENAI[:1], "Water bed 3.", OPENAI[2:4], "Done."),
        (OPENAI[:5], "Thanks.", [], "Welcome."),
    ]


def test_logs_in_files(tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps({"messages": OPENAI}))
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["id", "messages"], [1, json.dumps(OPENAI)]])
    assert rows_of(tmp_path / "a.jsonl") == rows_of(tmp_path / "a.csv") == rows_of([{"messages": OPENAI}])


def test_rows_know_their_conversation_and_differ_by_their_turns():
    other_ids = json.loads(json.dumps(OPENAI).replace("c1", "c2"))
    rows = rows_of([{"messages": OPENAI}, {"messages": other_ids}])
    assert rows[0].conversation == rows[2].conversation != rows[3].conversation
    assert len({row.key for row in rows}) == 3


def water(bed: int):
    """Water a bed."""


PARAMETERS = {"type": "object", "properties": {"bed": {"type": "integer"}}}


@pytest.mark.parametrize(
    "given",
    [
        {"type": "function", "function": {"name": "water", "parameters": PARAMETERS}},
        {"name": "water", "input_schema": PARAMETERS, "cache_control": {}},
        tool(water),
        FunctionTool.from_defaults(water),
    ],
)
def test_a_conversation_keeps_its_tools(given):
    for row in rows_of([{"messages": OPENAI, "tools": [given]}]):
        (kept,) = row.tools
        assert (kept["type"], kept["function"]["name"]) == ("function", "water")
        assert kept["function"]["parameters"]["properties"]["bed"]["type"] == "integer"


@pytest.mark.parametrize("column", ["question", "messages"])
def test_a_question_may_be_messages(column):
    (row,) = rows_of([{column: OPENAI[:6], "answer": "kind"}])
    assert (row.before, row.question, row.answer, row.conversation) == (OPENAI[:5], "Thanks.", "kind", "")


def test_a_log_may_end_in_a_question():
    rows = rows_of([{"messages": OPENAI[:6]}], needs_answer=False)
    assert [row.answer for row in rows] == [CALL, "Done.", None]


@pytest.mark.parametrize(
    ("messages", "message"),
    [
        (OPENAI[:2], "no reply"),
        ([{"text": "Hi"}], 'needs a "role"'),
        ([{"role": "user", "content": [{"type": "image_url"}]}, OPENAI[4]], "image_url content"),
        ([OPENAI[1], {"role": "assistant", "tool_calls": [{"name": "f", "arguments": "{"}]}], 'JSON "arguments"'),
    ],
)
def test_a_bad_log_is_named(messages, message):
    with pytest.raises(InvalidInputError, match=f"Row 1: .*{message}"):
        rows_of([{"messages": messages}])
