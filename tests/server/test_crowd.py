import gc

from ensembles.engine.admission import Ticket
from ensembles.engine.handle import Handle
from ensembles.engine.worker import WORKER
from ensembles.server.exchange import Exchange
from tests.support.crowd import SHORT, crowd, endless_pair
from tests.support.fakes import eventually, in_flight
from tests.support.serving import serving


def alive():
    gc.collect()
    return sum(type(thing) in (Exchange, Handle, Ticket) for thing in gc.get_objects())


def test_two_hundred_clients_of_which_a_fifth_hang_up(caplog):
    prompts = [f"{number} is the number of the fox" for number in range(200)]
    with endless_pair() as ensemble, serving(ensemble) as api:
        before, heard = alive(), crowd(api.url, prompts)
        eventually(lambda: not in_flight(ensemble))
        assert [api.metric("requests_total", status=status) for status in ("200", "499")] == [160, 40]
        for member in "12":
            cache = {kind: api.metric("cache_tokens", member=member, kind=kind) for kind in ("capacity", "cached")}
            assert (
                api.metric("cache_tokens", member=member, kind="reserved") == 0 < cache["cached"] <= cache["capacity"]
            )
        WORKER.wind_down(lambda tickets: not tickets)
        assert alive() <= before
        assert not caplog.records

        for member in ensemble.members:
            member.clear_cache()
        assert heard == {prompt: ensemble.generate(prompt, max_tokens=SHORT).text for prompt in heard}
        assert len(set(heard.values())) > 40  # or a reply that went to the wrong client would not show
