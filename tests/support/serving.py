"""A real server on loopback, in a thread, with the official client."""

import contextlib
import threading
from types import SimpleNamespace

import httpx
import openai
from prometheus_client.parser import text_string_to_metric_families

from ensembles.server.app import Settings
from ensembles.server.process import Server

WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "The weather in a city.",
        "strict": True,
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string"}},
            "required": ["city"],
            "additionalProperties": False,
        },
    },
}


def asking(text="Hi", **fields):
    return {"model": "ensemble", "messages": [{"role": "user", "content": text}], **fields}


@contextlib.contextmanager
def serving(ensemble, wait=True, name=None, **settings):
    """`ensemble` may be several, by name."""
    ensembles = ensemble if isinstance(ensemble, dict) else {name or "ensemble": ensemble}
    settings = {"any_name": not name, "api_key": None, "max_tokens": 8192, "timeout": None, "grace": 0, **settings}
    server, loaded = Server(ensembles, Settings.of(settings), "127.0.0.1", 0), threading.Event()
    thread = threading.Thread(target=server.load_and_run, args=(lambda *_: None, loaded.set))
    key = settings["api_key"] or "none"
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key=key, max_retries=0, timeout=60)
    http = httpx.Client(base_url=server.url, timeout=60, verify=False)

    def metric(name, **labels):
        page = http.get("/metrics", headers={"Authorization": f"Bearer {key}"}).text
        samples = [sample for family in text_string_to_metric_families(page) for sample in family.samples]
        named = [one for one in samples if one.name == f"ensembles_{name}"]
        return sum(one.value for one in named if labels.items() <= one.labels.items())

    thread.start()
    try:
        assert not wait or loaded.wait(60)
        chat = client.chat.completions
        yield SimpleNamespace(url=server.url, client=client, chat=chat, http=http, metric=metric, loaded=loaded)
    finally:
        client.close()
        http.close()
        server.should_exit = True
        thread.join()
