"""A text that follows a tool's result, and logged conversations."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from llama_index.core.llms import ChatMessage

from ensembles import InvalidInputError, Pedal, check
from tests.agents.toolbox import TOOLS, embed, ran, user

STOCK = [user("How many seats are left in Oslo?"), *ran("get_ferry", "Oslo", '{"seats_left": 35, "price": 20}')]


def decided(*texts, **options):
    voters = [lambda messages, tools, text=text: text for text in texts]
    return Pedal(voters, **options).ask(STOCK, TOOLS)


def dear(messages, tools):
    return "There are 35 seats left."


@pytest.mark.parametrize("shortlist", [{}, {"shortlist": True, "tool_embedder": embed}], ids=["all", "shortlist"])
@pytest.mark.parametrize(
    ("texts", "is_doubtful"),
    [
        (["35 seats are left."] * 2, False),
        (["Thirty-five seats are left, at $20."], False),
        (["The ferry has room."], False),
        (["Option 2: 35 seats are left."] * 2, False),
        (["Done.", "All set!"], False),
        (["45 seats are left."] * 2, True),
        (["55 seats are left."] * 2, True),
        (["45 left"], True),
        (["The ferry has room.", "The ferry is sold out."], True),
    ],
)
def test_a_doubtful_report_is_escalated(texts, is_doubtful, shortlist):
    decision = decided(*texts, min_confidence=0.8, escalate_to=dear, **shortlist)
    assert (decision.decided_by == "escalation") is is_doubtful


@pytest.mark.parametrize("options", [{}, {"decline_with": "I cannot say."}])
def test_a_doubtful_report_is_never_raised_or_declined(options):
    decision = decided("45 seats are left.", "45 seats are left.", min_confidence=1, **options)
    [claim] = decision.claims
    assert (decision.text, decision.confidence, claim.instead) == ("45 seats are left.", 0.2, "35")


def test_the_last_turn_of_a_logged_conversation():
    def checked(text):
        return check([*STOCK, {"role": "assistant", "content": text}], tools=TOOLS)

    assert (checked("35 seats are left.").confidence, checked("45 seats are left.").claims[0].instead) == (1, "35")
    assert check(STOCK[:2], tools=TOOLS).confidence == 1
    assert check([user("The ferry?"), STOCK[1]]).claims[0].path == "city"
    assert check(STOCK[:2], tools=TOOLS[:1]).claims[0].evidence == "No tool has that name."


def test_a_frameworks_messages_and_tools():
    @tool
    def transfer(to: str, amount: int) -> str:
        """Transfer money."""

    made = AIMessage("", tool_calls=[{"name": "transfer", "args": {"to": "ACC-99999"}, "id": "1"}])
    claims = check([HumanMessage("Transfer 50 to ACC-12345"), made], tools=[transfer]).claims
    assert {claim.path: claim.instead for claim in claims} == {"amount": None, "to": "ACC-12345"}
    assert check([ChatMessage("I am ACC-12345"), ChatMessage("Yours is ACC-12346.", role="assistant")]).contradicted


def test_bad_input():
    with pytest.raises(InvalidInputError, match="ends with a tool message"):
        check(STOCK)
    with pytest.raises(InvalidInputError, match="for a conversation"):
        check("Done.", tools=TOOLS)


@pytest.mark.parametrize("text", ["It costs $19.99.", "The rate is 15%.", "It is 22 degrees."])
def test_a_result_in_other_units_or_rounded_is_no_slip(text):
    turns = [user("Tell me."), *ran("get_market", "Oslo", '{"price_cents": 1999, "rate": 0.15, "temperature": 21.7}')]
    assert check([*turns, {"role": "assistant", "content": text}]).confidence >= 0.8
