import pytest

from ensembles.backends import retries
from ensembles.backends.dispatch import dispatch
from ensembles.backends.embedding import Embedder
from ensembles.chat.messages import read_messages
from ensembles.deciding.tools.ranking import rank
from tests.agents.toolbox import TOOLS, embed, ran, user

SAID = {"role": "assistant", "content": "Here it is."}
FERRY = [user("The ferry in Paris?"), *ran("get_ferry", "Paris"), SAID]
TWO_STEPS = user("Find the market in Oslo, then a taxi, a taxi there.")


@pytest.mark.parametrize(
    ("messages", "needed"),
    [
        ([user("Is there a ferry in Oslo?")], ["ferry"]),
        ([user("Book 'hotel, hotel' at market/market by ferry.")], ["ferry"]),
        ([user("x" * 10**6 + " Is there a ferry?")], ["ferry"]),
        ([*FERRY, user("And for Oslo?")], ["ferry"]),
        ([*FERRY, *[user("Thanks."), SAID] * 5, user("And for Oslo?")], ["ferry"]),
        ([*FERRY, user("And a taxi?")], ["taxi"]),
        ([user("I need a taxi."), {"role": "assistant", "content": "Where?"}, user("Oslo")], ["taxi"]),
        ([user("Tell me the time in Oslo and the weather in Paris.")], ["weather", "time"]),
        ([TWO_STEPS], ["market"]),
        ([TWO_STEPS, *ran("get_market", "Oslo")], ["taxi", "market"]),
        ([user("A taxi from the hotel, my hotel."), *ran("get_hotel", "Oslo")], ["taxi", "hotel"]),
    ],
)
def test_the_tools_that_a_step_needs(messages, needed):
    ranking = retries.run(rank(read_messages(messages), TOOLS, [Embedder(embed)], {}), dispatch, 1)
    assert ranking.needed == [f"get_{subject}" for subject in needed]
    assert ranking.nearest(4)[: len(needed)] == ranking.needed
    assert len(set(ranking.nearest(4))) == 4
