"""One scripted conversation under each chat template of a folder: a system turn, two calls, their results, an answer.

python -m benchmarks.templates FOLDER

No model runs. For each family, `FAMILIES` says how its models reason, call tools and answer, whatever the library has
learned, and a member writes just that. Only if its prompt spells out the shared `<tool_call>` format does it write that
one instead, which a real model may not do as well: those are counted apart.
"""

import argparse
import json
import re
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from ensembles import EnsembleError, PToco
from tests.support.scripted import ScriptedMember, byte_tokenizer

SYSTEM, THOUGHT, ANSWER = "You work for a harbour.", "Two ports.", "Bergen is first."
PROPERTIES = {
    "port": {"type": "string", "description": "Its name."},
    "days": {"type": "integer", "description": "Ahead."},
}
TOOL = {"name": "tide", "description": "High tide.", "parameters": {"type": "object", "properties": PROPERTIES}}
CALLS = [{"port": "Bergen", "days": 1}, {"port": "Cork", "days": 2}]
RESULTS = ["06:40", "11:15"]
BAR, LOW = "\uff5c", "\u2581"
SPECIAL = rf"<[|{BAR}][^<> ]+?[|{BAR}]>|<\|\w+>|<\w+\|>|{BAR}DSML{BAR}|"
SPECIAL += r"\[/?(?:THINK|INST|ARGS|CALL_ID|TOOL_\w+)\]|<\w+_of_turn>|<sep>"


@dataclass(frozen=True)
class Family:
    call: str | None
    """JSON stands for the arguments, PORT and DAYS for their values, COUNT for its number. None without tools."""
    around: tuple[str, str, str] = ("", "\n", "")
    """Before, between and after the calls. Nothing is between them if it makes one at a time."""
    thought: str = ""
    answer: str = "ANSWER"
    end: str = "<|im_end|>"
    call_end: str | None = None

    def calls(self, calls):
        before, between, after = self.around
        values = (
            {"JSON": json.dumps(c), "PORT": c["port"], "DAYS": c["days"], "COUNT": n} for n, c in enumerate(calls)
        )
        texts = [re.sub("JSON|PORT|DAYS|COUNT", lambda key, v=v: str(v[key[0]]), self.call) for v in values]
        return before + (between or "").join(texts) + after


def deepseek(words):
    return f"<{BAR}{words.replace(' ', LOW)}{BAR}>"


def dsml(block):
    call = (
        '<@invoke name="tide">\n<@parameter name="port" string="true">PORT</@parameter>\n'
        '<@parameter name="days" string="false">DAYS</@parameter>\n</@invoke>'
    )
    call, *around = (
        text.replace("@", f"{BAR}DSML{BAR}") for text in (call, f"\n\n<@{block}>\n", "\n", f"\n</@{block}>")
    )
    return Family(call, tuple(around), "<think>THOUGHT</think>", end=deepseek("end of sentence"))


OBJECT = '{"name": "tide", "arguments": JSON}'
HERMES = f"<tool_call>\n{OBJECT}\n</tool_call>"
XML = (
    "<tool_call>\n<function=tide>\n<parameter=port>\nPORT\n</parameter>\n"
    "<parameter=days>\nDAYS\n</parameter>\n</function>\n</tool_call>"
)
GLM = (
    "<tool_call>tide\n<arg_key>port</arg_key>\n<arg_value>PORT</arg_value>\n"
    "<arg_key>days</arg_key>\n<arg_value>DAYS</arg_value>\n</tool_call>"
)
KIMI = "<|tool_call_begin|>functions.tide:COUNT<|tool_call_argument_begin|>JSON<|tool_call_end|>"
KIMI_AROUND = ("<|tool_calls_section_begin|>", "", "<|tool_calls_section_end|>")
THINK, JOINED, SINGLE = "<think>\nTHOUGHT\n</think>\n\n", ("", "", ""), ("", None, "")
APRIEL = ("<tool_calls>[", ", ", "]</tool_calls>")
DEEPSEEK_END, DEEPSEEK_BEGIN, DEEPSEEK_STOP = map(deepseek, ["end of sentence", "tool calls begin", "tool calls end"])
CALL_BEGIN, CALL_SEP, CALL_END = map(deepseek, ["tool call begin", "tool sep", "tool call end"])

# The first pattern that a file's name holds decides.
FAMILIES = {
    "Apriel-1.6": Family(OBJECT, APRIEL, "THOUGHT\n[BEGIN FINAL RESPONSE]\n", end="<|end|>"),
    "Apriel-1.5": Family(
        OBJECT,
        APRIEL,
        "Here are my reasoning steps:\nTHOUGHT\n",
        "[BEGIN FINAL RESPONSE]\nANSWER\n[END FINAL RESPONSE]",
        "<|end|>",
    ),
    "command-r-plus": Family(
        '    {\n        "tool_name": "tide",\n        "parameters": JSON\n    }',
        ("Action:\n```json\n[\n", ",\n", "\n]```"),
        end="<|END_OF_TURN_TOKEN|>",
    ),
    "command-r7b": Family(
        '    {"tool_call_id": "COUNT", "tool_name": "tide", "parameters": JSON}',
        ("<|START_ACTION|>[\n", ",\n", "\n]<|END_ACTION|>"),
        "<|START_THINKING|>THOUGHT<|END_THINKING|>",
        "<|START_RESPONSE|>ANSWER<|END_RESPONSE|>",
        "<|END_OF_TURN_TOKEN|>",
    ),
    "GLM-4.6": Family(GLM, thought="\n<think>THOUGHT</think>\n", end="<|user|>", call_end="<|observation|>"),
    "GLM": Family(GLM.replace("\n", ""), JOINED, "<think>THOUGHT</think>", end="<|user|>", call_end="<|observation|>"),
    "GigaChat3-": Family(f"<|message_sep|>\n\nfunction call<|role_sep|>\n{OBJECT}", SINGLE, end="<|message_sep|>\n\n"),
    "GigaChat3.1": Family(f"<|function_call|>{OBJECT}", SINGLE, end="<|message_sep|>\n\n"),
    "Kimi-K2-Thinking": Family(KIMI, KIMI_AROUND, "<think>THOUGHT</think>"),
    "Kimi": Family(KIMI, KIMI_AROUND),
    "LFM2": Family('tide(port="PORT", days=DAYS)', ("<|tool_call_start|>[", ", ", "]<|tool_call_end|>")),
    "Ministral": Family("[TOOL_CALLS]tide[ARGS]JSON", JOINED, "[THINK]THOUGHT[/THINK]", end="</s>"),
    "Mistral-Nemo": Family(OBJECT, ("[TOOL_CALLS][", ", ", "]"), end="</s>"),
    "Mistral-Small|Devstral": Family("[TOOL_CALLS]tide[ARGS]JSON", JOINED, end="</s>"),
    "Qwen3-Coder": Family(XML),
    "Nemotron|Qwen3.5": Family(XML, thought=THINK),
    "Step": Family(XML, JOINED, "<think>\nTHOUGHT\n</think>\n"),
    "Reka": Family(HERMES, JOINED, " " + THINK, end="\n\n<sep>"),
    "Bielik|SmolLM3|MiMo|MiroThinker|QwQ|Qwen3": Family(HERMES, thought=THINK),
    "Hermes|Qwen2.5": Family(HERMES),
    "[Rr]1": Family(
        f"{CALL_BEGIN}function{CALL_SEP}tide\n```json\nJSON\n```{CALL_END}",
        (DEEPSEEK_BEGIN, "\n", DEEPSEEK_STOP),
        THINK,
        end=DEEPSEEK_END,
    ),
    "V3.1": Family(
        f"{CALL_BEGIN}tide{CALL_SEP}JSON{CALL_END}",
        (DEEPSEEK_BEGIN, "", DEEPSEEK_STOP),
        "<think>THOUGHT</think>",
        end=DEEPSEEK_END,
    ),
    "V3.2": dsml("function_calls"),
    "V4": dsml("tool_calls"),
    "firefunction": Family(OBJECT, ("functools[", ", ", "]"), end="<|eot_id|>"),
    "gemma-2": Family(None, end="<end_of_turn>"),
    "gemma-4": Family(
        '<|tool_call>call:tide{days:DAYS,port:<|"|>PORT<|"|>}<tool_call|>',
        JOINED,
        "<|channel>thought\nTHOUGHT<channel|>",
        end="<turn|>",
        call_end="<|tool_response>",
    ),
    "granite-3.3": Family(OBJECT, ("<|tool_call|>[", ", ", "]"), end="<|end_of_text|>"),
    "rwkv": Family(None, thought=" <think>THOUGHT</think>", end="</s>"),
    "medium-v3.1": Family("<function=tide>JSON</function>", JOINED, end="<|eot_id|>", call_end="<|eom_id|>"),
    "medium-v3.2": Family("tide\nJSON", ("", ">>>", ""), answer="all\nANSWER", end="<|eot_id|>"),
    "Llama-3": Family('{"name": "tide", "parameters": JSON}', SINGLE, end="<|eot_id|>"),
    "Phi": Family(None, end="<|end|>"),
    "gpt-oss": Family(
        "<|channel|>commentary to=functions.tide <|constrain|>json<|message|>JSON",
        SINGLE,
        "<|channel|>analysis<|message|>THOUGHT<|end|><|start|>assistant",
        "<|channel|>final<|message|>ANSWER",
        "<|return|>",
        "<|call|>",
    ),
}


class Actor(ScriptedMember):
    """It writes its family's text from wherever the prompt leaves off."""

    def __init__(self, path, family):
        source = path.read_text()
        special = sorted(set(re.findall(SPECIAL, source + " ".join(map(str, vars(family).values())))))
        options = {"enable_thinking": True} if "enable_thinking" in source else None
        eos = re.search(f"{SPECIAL}|</s>", family.end)[0]
        super().__init__(byte_tokenizer(source, special, eos=eos), name=path.stem, template_options=options)
        self.family, self.told_shared = family, False

    def reply(self, messages, calls):
        family, ensemble = self.family, PToco([self])
        prompt = self.tokenizer.decode(ensemble.tokenize(messages, tools=[TOOL]))
        self.told_shared = "To use one, write a block" in prompt and family.call != HERMES
        body = family.answer.replace("ANSWER", ANSWER) + family.end
        if calls and self.told_shared:
            body = family.answer.replace("ANSWER", Family(HERMES).calls(calls)) + family.end
        elif calls:
            body = family.calls(calls) + (family.call_end or family.end)
        text = family.thought.replace("THOUGHT", THOUGHT) + body
        self.replies = [text]
        self._opened = text[text.find(THOUGHT) :]
        with ensemble:
            return ensemble.generate(messages, tools=[TOOL], max_tokens=800)

    def _predict(self, tokens, start):
        if len(tokens) == start and self.tokenizer.decode(tokens[-12:]).rstrip().endswith("<think>"):
            self.replies = [self._opened]
        return super()._predict(tokens, start)


def converse(member):
    """What went wrong, if anything."""
    family, messages = member.family, [{"role": "system", "content": SYSTEM}, {"role": "user", "content": "Tides?"}]
    made, replies = [], []
    for calls in [CALLS] if family.around[1] is not None else [CALLS[:1], CALLS[1:]]:
        replies.append(member.reply(messages, calls))
        made += replies[-1].tool_calls
    if [(call.name, call.arguments) for call in made] != [("tide", call) for call in CALLS]:
        return f"calls {made}, text {replies[0].text!r}"
    messages.append({"role": "assistant", "content": "", "tool_calls": [vars(call) for call in made]})
    results = [{"role": "tool", "tool_call_id": c.id, "content": r} for c, r in zip(made, RESULTS, strict=True)]
    replies.append(member.reply([*messages, *reversed(results)], []))
    if [reply.text.strip() for reply in replies] != [""] * (len(replies) - 1) + [ANSWER]:
        return f"texts {[reply.text for reply in replies]}"
    if any(reply.reasoning.strip() != (THOUGHT if family.thought else "") for reply in replies):
        return f"reasoning {[reply.reasoning for reply in replies]}"
    places = [member.prompt.find(text) for text in (SYSTEM, TOOL["description"], "Bergen", "Cork", *RESULTS)]
    return "the prompt loses or swaps a part" if min(places) < 0 or places[-2] > places[-1] else None


def outcome(path, family):
    member = Actor(path, family)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            fault = converse(member)
        except EnsembleError as error:
            return "refused", str(error)
    warned = [str(warning.message) for warning in caught if member.name in str(warning.message)]
    if fault:
        return ("warned", warned[0]) if warned else ("wrong", fault)
    return "clean, shared format" if member.told_shared else "clean, own format", "(warned)" * bool(warned)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    counts = Counter()
    for path in sorted(parser.parse_args().folder.glob("*.jinja")):
        family = next((family for pattern, family in FAMILIES.items() if re.search(pattern, path.stem)), None)
        result, detail = outcome(path, family) if family else ("no script", "")
        counts["with tools" if family and family.call else "without tools", result] += 1
        print(f"{path.stem:<50}{result:<22}{detail:.150}", flush=True)
    for (kind, result), count in sorted(counts.items()):
        print(f"{kind:<15}{result:<22}{count:3}")


if __name__ == "__main__":
    main()
