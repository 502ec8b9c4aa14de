"""A model's replies and the helper models' scores, saved by the exact input, so that a run is replayed without them."""

import hashlib
import json
import time
from dataclasses import replace
from functools import cached_property

from ensembles import Pedal, PToco, Usage, check
from ensembles.backends.calls import Backend, Completion, completed
from ensembles.backends.dispatch import dispatch
from ensembles.backends.entailment import Entailment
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
    """Unless it `is_live`, a prompt that is not saved is an error, and so is a score unless it `may_score`."""

    def __init__(self, name, results, *, is_live, may_score):
        self.name, self.is_live, self.may_score = name, is_live, may_score
        self.replies = Store(results / f"{name.rpartition('/')[2]}.jsonl")
        self.scores = Store(results / "scores.jsonl")

    @property
    def seconds(self):
        return self.replies.seconds + self.scores.seconds

    @cached_property
    def model(self):
        if not self.is_live:
            raise NotSavedError
        return Local(PToco([HuggingFaceMember(self.name, quantization="int8")]))

    def pedal(self, style, **options):
        pedal = Pedal(self, **prompting(style), **options)
        pedal.dispatch = self._dispatch
        return pedal

    def warm_up(self, style):
        """Loading the models and reading the exemplars are no part of a question's time."""
        if self.is_live:
            Pedal(self.model, **prompting(style)).ask("Who built it?", context="Ada Voss built it.")
        if self.may_score:
            check("Ada Voss", context=["Ada Voss built it."], question="Who built it?")
            Reranker(MS_MARCO).score("Who built it?", ["Ada Voss built it."])

    def rerank(self, question, texts):
        def compute(pairs):
            if not self.may_score:
                raise NotSavedError
            return [{"score": score} for score in Reranker(MS_MARCO).score(question, [text for _, text in pairs])]

        return [entry["score"] for entry in self.scores.get([[question, text] for text in texts], compute)]

    def ask(self, calls, context):
        def compute(prompts):
            replies = self.model.ask([replace(calls[0], prompt=prompt) for (prompt,) in prompts], context)
            return [_entry(completed(reply)) for reply in replies]

        return list(map(_completion, self.replies.get([[call.prompt] for call in calls], compute)))

    def _dispatch(self, calls, context=None):
        if not isinstance(checker := calls[0].to, Entailment):
            return self.ask(calls, context) if calls[0].to is self else dispatch(calls, context)

        def compute(missing):
            if not self.may_score:
                raise NotSavedError
            asked = [calls[pairs.index(pair)] for pair in missing]
            return [{"numbers": list(completed(result).numbers)} for result in checker.ask(asked, context)]

        pairs = [[checker.name, call.prompt, *call.continuations] for call in calls]
        return [Completion("", Usage(), numbers=entry["numbers"]) for entry in self.scores.get(pairs, compute)]


def _entry(reply):
    usage = [reply.usage.input_tokens, reply.usage.output_tokens]
    return {"text": reply.text, "finish_reason": reply.finish_reason, "logprobs": list(reply.logprobs), "usage": usage}


def _completion(entry):
    return Completion(entry["text"], Usage(*entry["usage"]), entry["finish_reason"], logprobs=entry["logprobs"])
