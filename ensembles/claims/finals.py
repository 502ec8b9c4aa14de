"""The final answer that a worked reply marks, which is all that two such replies need to share."""

import ast
import contextlib
import json
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ensembles.scoring import latex

LONGEST = 8000  # characters of a reply's end that are searched for its answer

_ANSWER_FIELD = re.compile(r"(?:final|short)?[ _]?(?:answer|result)", re.I)
_REASONING_FIELD = re.compile(r"reason(?:ing)?|rationale|thought|thinking|scratchpad|justification|explanation", re.I)
_VERDICT_FIELD = re.compile(r"answer|result|label|category|class|verdict|decision|score|sentiment|intent", re.I)
_WORKING_FIELD = re.compile(r"steps?|analysis|work(?:ings?)?|calculations?|solution|confidence", re.I)
_LAST_FIELD = re.compile(r'"(?:final_?)?answer"\s*:\s*(.+?)[\s,]*\}[\s`]*$', re.I | re.S)
_TAGGED = re.compile(r"(?:<(?:final_)?answer>|\[ANSWER\]|<\|begin_of_box\|>)(.+?)(?:</|\[/|<\|end)", re.I | re.S)
_STATED = re.compile(
    r"(?:\b(?:answer|(?:correct|best) (?:option|choice))(?: to (?:the|this|your) \w+)?\**"
    r"(?: (?:is|would be|should be)\b|\s*:)|^[#* ]*(?:final )?answer[* ]*$|^####(?= *-?\$?[\d.,]+ *$)"
    r"|\b(?:antwort|respuesta|réponse|resposta|risposta)(?: finale?)?(?: (?:ist|lautet|es|est|é|è)\b|\s*:)|答案[是为]?)"
    r"(?:[\s:\uff1a]|\*\*(?=[\s:]))*",
    re.I | re.M,
)
_CLAUSE_END = re.compile(r"(?<!\b[A-Z])(?<!\b[DMS][rst])\.\**\s|\n|。|,? (?:because|since)\b")
_GOES_ON = re.compile(r"(?:\. |\n)(?:\d|(?:\w[^\s:]* ){0,2}\w[^\s:]*(?:\n|$))")  # "Jan. 5", or a list's next line
_SECOND_THOUGHT = re.compile(
    r"\b(?:wait|actually|correction|mistake|second thought|that(?: i|')s (?:wrong|not))\b", re.I
)
_CLOSING_OPTION = re.compile(r"\b(?:is|be):\s+\**(\(?[A-Z][.)] .{1,300})$")
_SUPPOSED = re.compile(r"\b(?:if|whether|not|n't|think that|thought|assum\w+|suppose)\b[^.,:\n]{0,30}$", re.I)
_LIST = re.compile(r"[-*•]\s|1[.)]\s.*\s2[.)]\s", re.S)
_PLAIN = re.compile(r"[\w\s.,:;()/%+='-]*", re.ASCII)
_LETTER = re.compile(r"(?:[Oo]ption |[Cc]hoice )?(?:[(\[]([A-Za-z])[)\]]|([A-Z])(?:\)|[.:](?=\s|$)|$| - ))")
_MORE_LETTERS = re.compile(r"\W*(?:,|/|and|or|&)\s*(?:[Oo]ption )?\(?[A-Z]\b")
_ASKS_FOR_ONE_VALUE = re.compile(
    r"\b(?:how (?!do|can|to|would)\w+|what|find|calculate|compute|determine|solve|evaluate)\b", re.I
)
_ASKS_FOR_MORE = re.compile(
    r"\?.*\?|\band (?:how|what|why|who|when|which)\b|\b(?:should|each of|respectively)\b", re.I | re.S
)
_AMOUNT = re.compile(r"(?<![\w.^/{])(-?[$€£]?-?\d+(?:[,./:]\d+)*%?)(?![\w^{}])( [^\W\d]+(?:/\w+)?)?")
_NO_UNIT = re.compile(r" (?:a|an|the|in|on|at|of|for|to|from|by|with|per|each|every|is|are|after|as|when|left)")
_NOT_PLAIN = re.compile(
    r"\b(?:yes|no|not|or|least|most|cannot)\b|(?:than|rose by|fell by|creased by) \W?\d|n't|\\[a-z]|[√π<>+*\u00d7÷]",
    re.I,
)


@dataclass(frozen=True)
class Final:
    value: Any
    """Text, or a JSON value."""
    is_exact: bool = False
    """Whether it is a literal, in which case and spaces count."""


def final_of(reply: Any, question: str = "") -> Final | None:
    """What a text or a JSON value marks as its answer. None if it marks nothing, or takes its answer back."""
    found = _in_object(reply) if isinstance(reply, Mapping) else None
    if isinstance(reply, str):
        text = reply.rpartition("</think>")[2].strip()
        found = _in_json(text) or _in_prose(text[-LONGEST:]) or _concluded(text, question)
    return found and (_literal(found.value) or found)


def whole(reply: Any) -> Final:
    """A reply that marks no answer is its own."""
    return _literal(reply) or Final(reply)


def letter_of(text: str) -> str | None:
    """The option that an answer such as "(B) Mercury" picks, if it picks only one."""
    match = _LETTER.match(text)
    return (match[1] or match[2]).upper() if match and not _MORE_LETTERS.match(text, match.end()) else None


def bare(text: str) -> str:
    """Without Markdown, LaTeX's typesetting and a final stop."""
    if _PLAIN.fullmatch(text):
        return " ".join(text.split()).rstrip(". ")
    inner = text.count("boxed") == 1 and latex.boxed(text)
    text = re.sub(r"\\[()\[\]]|(?<!\w)\*\*|\*\*(?![\w(])|`", "", inner or text).strip().rstrip(".。")
    return " ".join(latex.plain(re.sub(r"^\$+([^$]+)\$+$", r"\1", text)).split()).rstrip(". ")


def _in_object(fields: Mapping[str, Any]) -> Final | None:
    """All but the reasoning. A `reason` that explains no verdict is part of the answer, as for a return."""
    has_answer = any(_ANSWER_FIELD.fullmatch(name) for name in fields)

    def is_reasoning(name: str) -> bool:
        if name.lower() == "reason" and not any(map(_VERDICT_FIELD.search, fields)):
            return False
        if _REASONING_FIELD.search(name):
            return has_answer or len(str(fields[name]).split()) > 3
        return bool(_WORKING_FIELD.fullmatch(name)) and any("answer" in other.lower() for other in fields)

    kept = {name: value for name, value in fields.items() if not is_reasoning(name)}
    if has_answer and len(kept) == 1:
        (answer,) = kept.values()
        is_text = isinstance(answer, str)  # JSON reads the start of an unescaped \frac or \boxed as a control character
        return Final(answer.replace("\f", r"\f").replace("\b", r"\b") if is_text else answer)
    return Final(kept) if 0 < len(kept) < len(fields) else None


def _in_json(text: str) -> Final | None:
    """An object that ends the reply. Models often break its reasoning with a stray backslash or quotation mark."""
    body = text.rstrip("` \n")
    if not body.endswith("}"):
        return None
    for start in (body.find("{", max(0, body.rfind("```"))), body.rfind("\n{") + 1):
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(fields := json.loads(body[start:], strict=False), dict):
                return _in_object(fields) or (Final(fields) if body[:start].strip() in ("", "```", "```json") else None)
    last = _LAST_FIELD.search(text[-LONGEST:])
    if last is None:
        return None
    with contextlib.suppress(ValueError, RecursionError):
        return _in_object({"answer": json.loads(last[1], strict=False)})
    return Final(last[1].removeprefix('"').removesuffix('"'))


def _in_prose(text: str) -> Final | None:
    if tagged := _TAGGED.findall(text):
        return Final(re.sub(r"^assert .*? == ", "", tagged[-1].strip())) if len(set(tagged)) == 1 else None
    text = re.sub(r"\\text\{([^{}]*answer[^{}]*)\}", r"\1", text)
    marks = [mark for mark in _STATED.finditer(text) if not _SUPPOSED.search(text[: mark.start()][-60:])][-9:]
    rest = text[marks[-1].end() :] if marks else text
    if boxed := latex.boxed(rest):
        earlier = latex.boxed(text[: text.rfind(r"\boxed")]) or boxed  # another box may answer another part
        return Final(boxed) if earlier in boxed or "final answer" in text[-400:].lower() else None
    if not marks:
        return Final(option[1]) if (option := _CLOSING_OPTION.search(text)) else None
    ends = [mark.start() for mark in marks[1:]] + [len(text)]
    stated = [_stated(text[mark.end() : end]) for mark, end in zip(marks, ends, strict=True)]
    if stated[-1] is None:
        return None
    # Of several, a letter counts before its value, and the last counts only if it repeats or corrects the first.
    said = [answer for answer in stated if answer and re.search(r"\d", answer)]
    said = [letter for answer in stated if answer and (letter := letter_of(bare(answer)))] or said
    if "final" in text[: marks[-1].end()][-40:].lower() or _SECOND_THOUGHT.search(text) or len(marks) == 1:
        return Final(stated[-1])
    said = said or [stated[-1]]
    return Final(said[-1]) if bare(said[0]) == bare(said[-1]) else None


def _stated(rest: str) -> str | None:
    """What follows "the answer is": one value, or else all of it, since an answer in words may go on."""
    if code := re.match(r"```\w*\n\s*+([^`\n]+\n[^`]*[^`\s])\s*```", rest):
        return code[1]
    rest = re.sub(r"^(?:```\w*\n|\\\[|\$\$)\s*(.*?)\s*(?:```|\\\]|\$\$)", r"\1", rest, flags=re.S)
    clause, *after = _CLAUSE_END.split(rest, maxsplit=1)
    plain, more = bare(clause), "".join(after)
    if not plain or _SECOND_THOUGHT.search(more):
        return None
    if plain.lower() in ("yes", "no") and re.search(r"\d", more):  # the figure that follows is part of the answer
        return rest.strip()
    is_value = len(plain.split()) <= 2 or re.match(r"[^\w\s]{0,2}\d|[\\\[({]", plain)
    goes_on = _LIST.match(rest) or clause.rstrip().endswith((",", ":")) or _GOES_ON.match(rest, len(clause))
    answer = clause if letter_of(plain) or (is_value and not goes_on) else rest
    return re.sub(r"^(\*\*|`)(.+)\1$", r"\2", answer.strip().rstrip("."))


def _concluded(text: str, question: str) -> Final | None:
    """A calculation with no mark ends on its result: the only new number of its last sentence, or the bold one."""
    asks_for_one = _ASKS_FOR_ONE_VALUE.search(question) and not _ASKS_FOR_MORE.search(question[-LONGEST:])
    if not asks_for_one or not re.search(r"=[\s\\$*]*-?\d", text):
        return None
    last = re.split(r"(?<=[.!])\s+(?=[A-Z*])|\n", text[-LONGEST:].rstrip("\\]$ \n"))[-1]
    bold = [span for span in re.findall(r"\*\*(.+?)\*\*", last) if re.search(r"\d", span)]
    left, _, right = last.rpartition("=")
    is_calculated = re.search(r"\d[^=]{0,40}?[-+*/\u00d7÷\\][^=]{0,40}?\d", left[-200:])
    is_listed = re.match(r"\s*(?:[-*•]|\d+[.)])\s", last) and not is_calculated
    if _NOT_PLAIN.search(bare(right)) or is_listed or len(bold) > 1:
        return None
    amounts = _AMOUNT.findall(bare(bold[0].rpartition("=")[2] if bold else right))
    given = {number for number, _ in _AMOUNT.findall(question[-LONGEST:])}
    new = [one for one in amounts if one[0] not in given or (len(amounts) == 1 and (bold or is_calculated))]
    return Final(new[0][0] + ("" if _NO_UNIT.fullmatch(new[0][1]) else new[0][1])) if len(new) == 1 else None


def _literal(value: Any) -> Final | None:
    """A quoted string, a list or a dict, as Python or JSON writes it."""
    if not isinstance(value, str) or len(value) > LONGEST:
        return None
    text = value.strip().rstrip(".").strip("`")
    if text[:1] not in tuple("'\"[({") or re.fullmatch(r"\([^,]*\)", text):
        return None
    with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of unknown escapes
        return Final(ast.literal_eval(text), is_exact=True)
    return None
