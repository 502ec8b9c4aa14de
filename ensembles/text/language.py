"""Which language a text is in, and which of its words carry meaning."""

import functools
from collections.abc import Iterable

import Stemmer

from ensembles.text.words import tokens

OTHER = "und"
"""The code of any language that is not listed here."""
SAMPLE = 2000  # characters
_FUNCTION_WORDS = {
    "en": "a an the of in on at to by for with from as and or but that this these those it its s is are was were be "
    "been being do does did has have had will would can could may might should must what which who whom whose when "
    "where how why i me my you your he him his she her we us our they them their there if then than so such also "
    "into about while any some each other both very just too here however additionally please not",
    "de": "der die das den dem des ein eine einer eines einem einen und oder aber dass ist sind war waren wird werden "
    "wurde wurden hat haben hatte kann können darf dürfen muss in im an am auf aus bei mit nach von vom vor zu zum zur "
    "für über um durch als wie was wer wo wann warum welche welcher ich du er sie es wir sich sein seine ihre auch da "
    "diese dieser dieses so nicht",
    "fr": "le la les l un une des du de d et ou mais que qu qui quoi quel quelle est sont était été a ont avait être à "
    "au aux en dans sur par pour avec ce cette ces c il elle ils elles je nous vous on se s son sa ses leur y où "
    "quand comment combien aussi ne pas",
    "es": "el la los las lo un una unos unas de del y e o pero que qué quién cuál es son era fue fueron está están ha "
    "han ser a al en por para con este esta estos se su sus le les yo él ella como cómo cuándo dónde cuánto también",
    "it": "il lo la i gli le l un uno una di del della dei delle e ed o ma che chi quale è sono era fu ha hanno essere "
    "a al alla da dal in nel nella su per con questo questa si suo sua come quando dove anche non",
    "pt": "o a os as um uma de do da dos das e ou mas que quem qual é são era foi foram está tem ser ao à em no na nos "
    "nas por pelo pela para com este esta se seu sua ele ela como quando onde também não",
    "nl": "de het een en of maar dat die dit deze is zijn was waren wordt worden werd heeft hebben kan in op aan bij "
    "met naar van voor te door om als hoe wat wie waar wanneer ik je hij zij ze we er zich ook niet",
}
FUNCTION_WORDS = {code: frozenset(listed.split()) for code, listed in _FUNCTION_WORDS.items()}
_NEGATIONS = {
    "en": "no not never cannot t without none neither nor nobody nothing false",
    "de": "nicht kein keine keinen keinem keiner keines nie niemals ohne weder nein nichts niemand",
    "fr": "pas jamais aucun aucune sans ni non rien",
    "es": "no nunca jamás ningún ninguna ninguno sin ni nadie nada",
    "it": "non no mai nessun nessuno nessuna senza né niente",
    "pt": "não nunca nenhum nenhuma sem nem ninguém nada",
    "nl": "niet geen nooit zonder noch nee niets niemand",
    OTHER: "不 没 无 未 не нет ни nie ne inte ikke ei değil tidak bukan không नहीं لا ليس לא δεν",
}
NEGATIONS = {code: frozenset(listed.split()) for code, listed in _NEGATIONS.items()}


def language_of(text: str) -> str:
    """A code such as "en" or "de", or `OTHER`. Names, numbers and keywords in plain letters pass for English."""
    said = [word for word in tokens(text[:SAMPLE].casefold()) if not word[0].isdigit()]
    counts = {code: sum(word in listed for word in said) for code, listed in FUNCTION_WORDS.items()}
    best = max(counts, key=counts.__getitem__)
    plain = sum(map(str.isascii, said))
    if 2 * plain < len(said):
        return OTHER
    if counts[best] >= max(0.12 * len(said), 1 if best == "en" else 2):
        return best
    is_prose = len(said) >= 12 and "." in text and counts["en"] < 0.04 * len(said)
    return OTHER if is_prose or plain < 0.9 * len(said) else "en"


def stems(said: Iterable[str], language: str) -> list[str]:
    """The stems of those lower-case words that carry meaning. Numbers and negations are read elsewhere."""
    skipped = _skipped(language)
    kept = [word for word in said if word not in skipped and not word[0].isdigit()]
    if language == OTHER:  # most languages inflect at the end of a word
        return [word[:5] for word in kept]
    return list(Stemmer.Stemmer(language, 0).stemWords(kept))


@functools.cache
def _skipped(language: str) -> frozenset[str]:
    return FUNCTION_WORDS.get(language, frozenset()) | NEGATIONS[language]
