"""Telling a model's "the text does not say" from an answer."""

import re
from typing import Any

from ensembles.text.leaves import leaves
from ensembles.text.sentences import sentences

_TEXT = r"(?:text|context|passage|document|documentation|information|article|excerpt|source|paragraph|snippet)s?"
_TELL = (
    r"(?:say|state|mention|specify|provide|contain|include|give|indicate|answer|discuss|address|tell|offer|name"
    r"|cover|explain|describe|list|have)"
)
_TOLD = r"(?:stated|mentioned|specified|provided|given|found|available|included|indicated|addressed|covered)"
_NOT = r"(?: not|n't)"
_UNABLE = r"(?:cannot|can't|unable to|not able to|not possible to|impossible to)"
_SILENCE = re.compile(
    rf"""\b(?:{_TEXT}|(?:provided|structured) data)
(?: \d| provided| given| above| below| here| you \w+| i have)? do(?:es)?{_NOT} (?:\w+ly )?{_TELL}
|\bdo(?:es)?{_NOT} (?:provide|contain|give|offer) (?:\w+ ){{0,2}}(?:information|details|instructions)
|\b(?:it|they) do(?:es)?{_NOT} (?:mention|specify|explain)|\bunable to answer
|\b(?:none|neither) of the (?:\w+ )?{_TEXT} (?:\w+ )?{_TELL}
|(?:\bnot|n't|\bnone) (?:\w+ly )?{_TOLD} (?:in|by|within) (?:\w+ ){{0,3}}{_TEXT}
|\b(?:no|not enough|insufficient) (?:\w+ )?(?:information|mention)\b(?! (?:is|are|was|will) (?!{_TOLD}))
|(?:^\W?|\b(?:i|i'm|i am|we|it is|it's) |, ){_UNABLE} (?:determine|answer|(?:provide|give) an? (?:\w+ )?answer)
|\b(?:cannot|can't) be (?:determined|answered)|\banswer cannot be (?:provided|given)
|\bi (?:do{_NOT} (?:know|have)|(?:(?:am |was )?{_UNABLE}|could{_NOT}|did{_NOT}) (?:find|say|tell|provide|help|assist))
|\bi {_UNABLE} assist|^the answer is (?:unknown|not known)
|\bi(?:'m| am) (?:not sure|unable to)
|^(?:it(?: is|'s) )?not {_TOLD}\W*$
|^(?:none|unknown|unanswerable|no answer|no idea|n/a)\W*$
|\bkeine (?:\w+ )?(?:informationen|angaben?)\b|\bich weiß (?:es |das )?nicht|\bnicht (?:beantworte[nt]|erwähnt|hervor)\b
|\bje ne (?:sais|peux|trouve) pas|\b(?:aucune|pas d')\s?information|\bne (?:précise|mentionne)(?:nt)? pas
|\bno (?:lo sé|puedo responder|(?:hay|tengo|contienen?|proporcionan?) información|(?:se )?(?:menciona|especifica))
|\bnon (?:lo so|posso rispondere)|\bnão (?:sei|há informaç|menciona)|\bgeen informatie|\bik weet het niet
|我不知道|无法(?:回答|确定)|(?:没有|未)提[到及供]|わかりません|не знаю|нет информации""".replace("\n", "")
)
_APOLOGY = re.compile(
    r"(?:i(?:'m| am) (?:\w+ )?)?(?:sorry|afraid)|(?:i |my )?apolog|unfortunately\W*$|thank|hello|hi\b"
    r"|(?:good|great) question|(?:es )?tut mir leid|entschuldig|(?:je suis )?désolé|lo siento"
)
_GOES_ON = re.compile(r"[,;] (?:but|however,?) (?!i\b|if\b|you\b|please\b|feel\b)")


def is_silent(sentence: str) -> bool:
    """Whether it only says that there is no answer."""
    text = _plain(sentence)
    said = _SILENCE.search(text)
    return bool(said and not _GOES_ON.search(text, said.end()) and not text.startswith(("although", "while")))


def without_silence(sentence: str) -> str:
    """What is left of "It is old, but the text does not say how old" to be checked."""
    first, but, rest = sentence.partition(", but ")
    return first if but and is_silent(rest) else sentence


def gives_up(reply: Any, evidence: str = "") -> bool:
    """Whether a reply is empty, or opens by saying that it has no answer, in words that are not the evidence's own."""
    if not isinstance(reply, str):
        return all(value is None or gives_up(str(value), evidence) for _, value in leaves(reply))
    for sentence in map(_plain, sentences(reply[:1000])):
        if not (_APOLOGY.match(sentence) or is_silent(without_silence(sentence))):
            return False
        if said := _SILENCE.search(sentence):
            own = sentence[max(said.start() - 15, 0) : said.end() + 15].strip(". ")
            return is_silent(sentence) and own not in _plain(evidence)
        if not _APOLOGY.match(sentence) or _GOES_ON.search(sentence):
            return False
    return True


def _plain(text: str) -> str:
    return " ".join(text.lower().replace("\u2019", "'").replace("*", "").split())
