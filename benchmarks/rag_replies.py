"""A model's replies and the reranker's scores, saved by the exact prompt, so that a run is replayed without either."""

import hashlib
import json
import time
from dataclasses import replace
from functools import cached_property

from ensembles import Pedal, PToco, Usage
from ensembles.backends.calls import Backend, Completion, completed
from ensembles.backends.local import Local
from ensembles.backends.reranker import MS_MARCO, Reranker
from ensembles.members import HuggingFaceMember

EXAMPLES = [
    {
        "context": "The lighthouse at Skerry Point was lit in 1871. It was automated a century later.",
        "question": "When was the lighthouse first lit?",
        "answer": "1871",
    },
    {
        "context": "Barges carried wool and slate down the canal until the railway took their trade.",
        "question": "What did the barges carry?",
        "answer": "wool and slate",
    },
    {
        "context": "The mill was designed by Agnes Holt. Holt was born in Leeds and trained in Glasgow.",
        "question": "In which city was the designer of the mill born?",
        "answer": "Leeds",
    },
]


def prompting(style):
    """The arguments of a `Pedal` that asks for a few words, or that asks as LlamaIndex does by default."""
    if style == "terse":
        system = "Answer with the few words of the text that answer the question, and nothing else."
        prompt = "{context}\n\nQuestion: {question}"
        return {"system": system, "prompt": prompt, "examples": EXAMPLES, "n_prompts": 1, "max_tokens": 16}
    from llama_index.core.prompts.default_prompts import DEFAULT_TEXT_QA_PROMPT_TMPL

    return {
        "prompt": DEFAULT_TEXT_QA_PROMPT_TMPL.format(context_str="{context}", query_str="{question}"),
        "max_tokens": 64,
    }


class NotSavedError(Exception):
    pass


class Store:
    """Entries by key, each with the processor time that it took. `seconds` adds up those that were looked up."""

    def __init__(self, path):
        lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
        self._path, self._entries = path, {entry["key"]: entry for entry in map(json.loads, lines)}
        self.seconds = 0.0

    def get(self, wanted, compute):
        """`compute` turns those of `wanted` that are not saved into their entries."""
        keys = [hashlib.sha256(json.dumps(one, sort_keys=True).encode()).hexdigest()[:24] for one in wanted]
        missing = {key: one for key, one in zip(keys, wanted, strict=True) if key not in self._entries}
        start = time.process_time()
        entries = compute(list(missing.values())) if missing else []
        seconds = (time.process_time() - start) / max(1, len(missing))
        for key, entry in zip(missing, entries, strict=True):
            self._entries[key] = {"key": key, "seconds": seconds, **entry}
            with self._path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(self._entries[key]) + "\n")
        self.seconds += sum(self._entries[key].get("seconds", 0.0) for key in keys)
        return [self._entries[key] for key in keys]


class Saved(Backend):
    """Unless it `is_live`, a prompt that is not saved is an error."""

    can_score = True

    def __init__(self, name, results, *, is_live):
        self.name, self.is_live = name, is_live
        self.replies = Store(results / f"{name.rpartition('/')[2]}.jsonl")
        self.scores = Store(results / "relevance.jsonl")

    @property
    def seconds(self):
        return self.replies.seconds + self.scores.seconds

    @cached_property
    def model(self):
        if not self.is_live:
            raise NotSavedError
        return Local(PToco([HuggingFaceMember(self.name, quantization="int8")]))

    def pedal(self, style, **options):
        """It decides as a Pedal of the local model itself does by default."""
        return Pedal(self, **{**prompting(style), "passages": "context", "reranker": self.rerank, **options})

    def warm_up(self, style):
        """Loading the models and reading the exemplars are no part of a question's time."""
        Pedal(self.model, **prompting(style)).ask("Who built it?", context=["Ada Voss built it.", "It is old."])

    def rerank(self, question, texts):
        def compute(pairs):
            if not self.is_live:
                raise NotSavedError
            return [{"score": score} for score in Reranker(MS_MARCO).score(question, [text for _, text in pairs])]

        return [entry["score"] for entry in self.scores.get([[question, text] for text in texts], compute)]

    def ask(self, calls, context):
        if calls[0].continuations:
            return list(map(self._score, calls))

        def compute(prompts):
            replies = self.model.ask([replace(calls[0], prompt=prompt) for (prompt,) in prompts], context)
            return [_entry(completed(reply)) for reply in replies]

        return list(map(_completion, self.replies.get([[call.prompt] for call in calls], compute)))

    def _score(self, call):
        def compute(pairs):
            (scored,) = self.model.ask([replace(call, continuations=tuple(text for _, text in pairs))], None)
            return [{"numbers": list(numbers)} for numbers in completed(scored).numbers]

        entries = self.replies.get([[call.prompt, text] for text in call.continuations], compute)
        return Completion("", Usage(), numbers=[entry["numbers"] for entry in entries])


def _entry(reply):
    usage = [reply.usage.input_tokens, reply.usage.output_tokens]
    return {"text": reply.text, "finish_reason": reply.finish_reason, "logprobs": list(reply.logprobs), "usage": usage}


def _completion(entry):
    return Completion(entry["text"], Usage(*entry["usage"]), entry["finish_reason"], logprobs=entry["logprobs"])
