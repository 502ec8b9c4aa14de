"""Files and logs are read as the programs that wrote them mean them."""

import csv
import json

import pytest
from openai.types.chat import ChatCompletion
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage

from ensembles import InvalidInputError
from ensembles.fitting.duplicates import groups_of
from ensembles.rows.files import Row, rows_of
from ensembles.scoring.scorers import scorer_for
from ensembles.scoring.text import read_math
from tests.rows.test_logs import ANTHROPIC_CALL, CALL, RESPONSES_CALL
from tests.rows.test_reading import answers, saved, workbook

Message = pytest.importorskip("anthropic.types").Message


def pairs(path):
    return [(row.question, row.answer) for row in rows_of(path, needs_answer=False)]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("dialect", ["excel", "excel-tab"])
def test_what_a_spreadsheet_writes_comes_back(tmp_path, dialect, quoting):
    rows = [("Rent is due. " * 20_000 + "When?", "a"), ('"Hi", I said\nand\tleft', "b"), ('15"\twide', "c")]
    with (tmp_path / "rows.txt").open("w", newline="") as file:
        csv.writer(file, dialect, quoting=quoting).writerows([("question", "answer"), *rows])
    limit = csv.field_size_limit()
    assert pairs(tmp_path / "rows.txt") == rows
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize(
    "rows",
    [
        [('"Free, you said', "a"), ("Late", "b"), ('The 15"', "c"), ("Lost", "d")],
        [('"Free", you said', "a"), ("Late", "b")],
        [("Late", "a"), ('"Never closed', "b"), ("Lost", "c")],
        [("Size?", '"big'), ("Width?", '15"')],
        [('"Big', '15"'), ("Lost", "c")],
    ],
)
def test_an_unquoted_tsv_keeps_its_rows_and_its_quotation_marks(tmp_path, rows):
    assert pairs(saved(tmp_path, "a.tsv", "".join(f"{q}\t{a}\n" for q, a in [("question", "answer"), *rows]))) == rows


@pytest.mark.parametrize("text", ['question\tanswer\tnote\n"Free\ta\nThe 15"\tb\tok\n', 'question\n"Free\nThe 15"\n'])
def test_a_tsv_that_can_be_read_in_two_ways_is_refused(tmp_path, text):
    with pytest.raises(InvalidInputError, match="line 2: a quotation mark"):
        pairs(saved(tmp_path, "a.tsv", text))


FORMATS = [
    (5011234, r"00000\-0000", "00501-1234"),
    (12345678, "000-00-0000", "012-34-5678"),
    (501, r"[<=99999]00000;00000\-0000", "00501"),
    (5011234, r"[<=99999]00000;00000\-0000", "00501-1234"),
    (612345678, '0#" "##" "##" "##" "##', "06 12 34 56 78"),
    (42, '"INV-"0000', "INV-0042"),
    (123456, '"No. "000', "No. 123456"),
    (10203, r"00\.00\.00", "01.02.03"),
    (7, "[$-409]000_);[Red](000)", "007"),
    (7, "000;@", "007"),
    (7.5, "00.0#", "07.5"),
    (-7, "000;(000)", "-007"),
    (1200, '"$"#,##0.00', "1200"),
    (5, '0" kg"', "5"),
    (1200, "0.00E+00", "1200"),
]


def test_a_number_keeps_the_zeros_of_its_format(tmp_path):
    path = workbook(tmp_path, [["question", "answer"], *(["Q", (value, shape)] for value, shape, _ in FORMATS)])
    assert answers(path) == [shown for *_, shown in FORMATS]


def said(*texts, **more):
    content = [{"type": "output_text", "text": text, "annotations": []} for text in texts]
    return ResponseOutputMessage(id="m", type="message", role="assistant", status="completed", content=content, **more)


THOUGHT = {"type": "reasoning", "id": "r", "summary": []}
SEARCH = {"type": "web_search_call", "id": "w", "status": "completed"}
CITED = [
    {"type": "thinking", "thinking": "Hm.", "signature": "s"},
    {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "soil"}},
    {"type": "web_search_tool_result", "tool_use_id": "s", "content": []},
    {"type": "text", "text": "It is "},
    {
        "type": "text",
        "text": "wet.",
        "citations": [{"type": "web_search_result_location", "cited_text": "wet", "url": "u", "encrypted_index": "e"}],
    },
]
USAGE = {"input_tokens": 1, "output_tokens": 1}
CHOICE = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "It is wet."}}


@pytest.mark.parametrize(
    ("logged", "answer"),
    [
        ([THOUGHT, SEARCH, said("It is ", "wet.")], "It is wet."),
        ([said("Looking."), ResponseFunctionToolCall(**RESPONSES_CALL)], CALL),
        ([THOUGHT, RESPONSES_CALL, RESPONSES_CALL], [CALL, CALL]),
        ([said("Looking.", phase="commentary"), SEARCH, said("It is wet.", phase="final_answer")], "It is wet."),
        ({"object": "response", "output": [THOUGHT, said("It is wet.")]}, "It is wet."),
        ([{"type": "message", "role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]}], "No."),
        (
            [{"type": "custom_tool_call", "call_id": "c", "name": "sql", "input": "x"}],
            {"name": "sql", "arguments": {"input": "x"}},
        ),
        (CITED, "It is wet."),
        (json.dumps(CITED), "It is wet."),
        (Message(id="m", type="message", role="assistant", model="m", content=CITED, usage=USAGE), "It is wet."),
        ([{"type": "text", "text": "Looking."}, ANTHROPIC_CALL], CALL),
        (ChatCompletion(id="c", object="chat.completion", created=0, model="m", choices=[CHOICE]), "It is wet."),
        ([{"type": "text", "size": 3}], [{"type": "text", "size": 3}]),
        ({"type": "reasoning", "level": 3}, {"type": "reasoning", "level": 3}),
    ],
)
def test_a_logged_reply_is_its_calls_or_its_text(logged, answer):
    assert answers([{"question": "Q", "answer": logged}]) == [answer]


def test_a_logged_reply_that_says_nothing_is_no_answer():
    with pytest.raises(InvalidInputError, match="Row 1: the answer is empty"):
        rows_of([{"question": "Q", "answer": [THOUGHT]}])


def test_a_providers_own_tools_are_left_out_of_a_conversation():
    asked = {"role": "user", "content": "Soil?"}
    logs = [
        {
            "messages": [asked, said("Looking.", phase="commentary"), SEARCH, said("It is wet.")],
            "tools": [{"type": "web_search"}],
        },
        {"messages": [asked, {"role": "assistant", "content": CITED}]},
    ]
    assert [(row.answer, row.tools) for row in rows_of(logs)] == [("It is wet.", None)] * 2


@pytest.mark.parametrize("asked", ["Hi", [{"role": "user", "content": "Hi"}]])
def test_a_responses_log_s_instructions_are_its_system_prompt(asked):
    (row,) = rows_of([{"instructions": "Be brief.", "input": asked, "output": "Hello"}], (), "input", "output")
    assert (row.before, row.question, row.answer) == ([{"role": "system", "content": "Be brief."}], "Hi", "Hello")


@pytest.mark.parametrize("columns", [("question", "output"), ("input", "instructions")])
def test_another_column_of_that_name_is_no_system_prompt(columns):
    record = {"question": "Soup?", "input": "Soup?", "instructions": "Boil it.", "output": "Yes"}
    assert rows_of([record], (), *columns)[0].before == []


def test_a_turn_of_weight_zero_is_context_and_no_label():
    turns = [("user", "Capital?"), ("assistant", "Lyon"), ("user", "No."), ("assistant", "Paris")]
    messages = [{"role": role, "content": text} for role, text in turns]
    weighted = [messages[0], {**messages[1], "weight": 0}, messages[2], {**messages[3], "weight": 1}]
    (row,) = rows_of([{"messages": weighted}, {"messages": weighted[:2]}])
    assert (row.before, row.question, row.answer) == (messages[:2], "No.", "Paris")


@pytest.mark.parametrize("labels", [("1000", "1e3"), ("1", "+1"), ("1", "1.0"), ("5", "5%"), ("0.5", "1/2", "none")])
def test_labels_that_read_as_one_number_are_scored_apart(labels):
    for scorer in (scorer_for(None, labels * 2), scorer_for(None, labels[:1], {"enum": list(labels)})):
        assert [scorer.score(label, labels[0]) for label in labels[:2]] == [1, 0]


def test_a_few_amounts_are_still_numbers():
    assert scorer_for(None, ["1,200", "1200.00", "7"]).score("It comes to $1200.", "1,200") == 1


def test_long_runs_of_one_character_are_read():
    """A pattern that was quadratic in them would run for hours."""
    assert groups_of([Row("Why" + "\n" * 1_000_000 + "?", "a", "a")]) == [0]
    assert read_math("x" + "=" * 9000 + "5") == 5
