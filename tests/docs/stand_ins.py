"""What the pages' examples take for granted: models, files, servers and the reader's own objects."""

import contextlib
import os
import shutil
from pathlib import Path
from unittest import mock

import torch
from langchain_core.documents import Document
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool

from ensembles import Pedal, PToco
from ensembles.backends.embedding import ENGLISH, MULTILINGUAL
from llama_index import core as llama_index
from tests.learning.traffic import questions
from tests.pedal.tasks import bag_of_words, varied
from tests.support.gguf_files import write_gguf
from tests.support.models import GRANITE, SMALL, SMOL
from tests.support.pages import ROOT
from tests.support.providers import OpenAIChat, Provider
from tests.support.serving import serving
from tests.support.stand_in import StandIn
from tests.support.tiny import tiny_model, tiny_tokenizer

LARGE = [
    "Qwen/Qwen2-7B-Instruct",
    "meta-llama/Meta-Llama-3-8B-Instruct",
    "google/gemma-2-9b-it",
    "zai-org/glm-4-9b-chat-hf",
]
LETTERS = "abcdefghijklmnopqrstuvwxyzäöüé"
HUB_IDS = [SMALL, SMOL, GRANITE, ENGLISH, MULTILINGUAL, *LARGE]


def terse_model():
    """It says "7" and ends, so that an example takes two passes whatever its `max_tokens`."""
    tokenizer = tiny_tokenizer()
    tokenizer.pad_token = tokenizer.eos_token
    model = tiny_model(tokenizer, num_hidden_layers=1, max_position_embeddings=8192, initializer_range=0.01)
    seven = tokenizer.convert_tokens_to_ids("7")
    with torch.no_grad():
        model.model.embed_tokens.weight[:, 0] = 1
        model.model.embed_tokens.weight[seven, 0] = -1
        model.lm_head.weight[[seven, tokenizer.eos_token_id], 0] = torch.tensor([3.0, -3.0])
    return model, tokenizer


def write_files():
    """Into the current folder. transformers takes a folder that is named like a hub id in that model's place."""
    for part in terse_model():
        for name in HUB_IDS:
            part.save_pretrained(name)
    shutil.copytree(ROOT / "examples", "examples")
    Path("fitted").mkdir()
    Pedal(SMOL).fit("examples/tickets.csv", embedder=None, max_tried=20).save_config("fitted/tickets.json")


def write_gguf_files(names):
    for name in names:
        Path(name).parent.mkdir(exist_ok=True)
        write_gguf(*terse_model(), Path(name))


@tool
def weather(city: str) -> str:
    """The weather in a city."""
    return "Rain."


def weather_log(letter):
    call = {"id": "1", "name": "weather", "arguments": {"city": letter * 4}}
    return {"messages": [{"role": "user", "content": letter * 4}, {"role": "assistant", "tool_calls": [call]}]}


@contextlib.contextmanager
def openai():
    with (
        Provider(OpenAIChat()) as provider,
        mock.patch.dict(os.environ, OPENAI_BASE_URL=provider.url, OPENAI_API_KEY="unused"),
    ):
        yield


@contextlib.contextmanager
def surroundings(page):
    """The names that a page leaves to its reader, and the servers at the ports that it names."""
    names, urls = {}, {}
    with contextlib.ExitStack() as stack:
        stack.enter_context(openai())
        if page.stem == "confidence":
            names = {"fitted": Pedal(None).fit(varied(240), embedder=bag_of_words)}
        elif page.stem == "agents":
            names = {"tools": [weather], "conversations": list(map(weather_log, LETTERS))}
        elif page.stem == "learning":
            Path("questions.csv").write_text("\n".join(["question", *questions(40)]))
        elif page.stem == "rag":
            names = {
                "retriever": RunnableLambda(lambda _: [Document("Lindqvist built it."), Document("It took 7 days.")]),
                "index": llama_index.SummaryIndex.from_documents([llama_index.Document(text="Lindqvist built it.")]),
                "rows": [{"question": f"When did {letter * 4} open?", "answer": "7"} for letter in LETTERS],
            }
        elif page.stem == "cascades":
            names = {"rows": [f"Where is office {number}?" for number in range(100)]}
            Path("rows.csv").write_text("\n".join(["question", *names["rows"]]))
        elif page.stem == "local-models":
            server = StandIn(SMOL, window=8192)
            stack.callback(server.stop)
            urls = {8000: server.url, 8080: server.url}
        elif page.stem == "serving":
            shutil.copy("fitted/tickets.json", ".")
            Pedal(SMOL).save_config("handbook.json")
            urls = {8000: stack.enter_context(serving(PToco([SMOL, GRANITE]))).url}
        yield names, urls
