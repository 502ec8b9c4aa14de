import contextlib
import functools

import pytest

from ensembles.backends import retries
from tests.support.providers import Provider
from tests.support.wrappers import WRAPPERS, Voter


@pytest.fixture(scope="module")
def servers():
    apis = {api for api, _, _ in WRAPPERS.values()}
    with contextlib.ExitStack() as stack:
        yield {api: stack.enter_context(Provider(api())) for api in apis}


@pytest.fixture
def voters(servers):
    def voter(name):
        provider = servers[WRAPPERS[name][0]]
        provider.reset()
        return Voter(name, provider)

    return voter


@pytest.fixture(params=WRAPPERS)
def voter(request, voters):
    return voters(request.param)


@pytest.fixture
def waits(monkeypatch):
    """The seconds before each retry, which are not really waited for."""
    waited = []
    monkeypatch.setattr(retries, "_backoff", lambda _: 0)
    monkeypatch.setattr(retries.tenacity, "Retrying", functools.partial(retries.tenacity.Retrying, sleep=waited.append))
    return waited
