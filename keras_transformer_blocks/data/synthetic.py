"""A synthetic English-German corpus from a small grammar, for the demo.

Word-for-word translation fails on it. German articles and adjectives agree with a later noun in
gender, number and case, and verbs agree with the subject. The finite verb comes second in a main
clause and last in a subordinate one, and an infinitive or a participle moves to the end.
"""

import random
from typing import NamedTuple

from keras_transformer_blocks.data.readers.pairs import Pair

# English singular and plural; German singular and plural; German gender
_NOUNS = [
    line.split()
    for line in """
    dog dogs Hund Hunde m
    man men Mann Männer m
    bird birds Vogel Vögel m
    king kings König Könige m
    doctor doctors Arzt Ärzte m
    cat cats Katze Katzen f
    woman women Frau Frauen f
    mouse mice Maus Mäuse f
    cow cows Kuh Kühe f
    goat goats Ziege Ziegen f
    child children Kind Kinder n
    horse horses Pferd Pferde n
    pig pigs Schwein Schweine n
    chicken chickens Huhn Hühner n
    """.strip().splitlines()
]
# English infinitive, third person and participle; the same in German
_VERBS = [
    line.split()
    for line in """
    see sees seen sehen sieht gesehen
    hear hears heard hören hört gehört
    find finds found finden findet gefunden
    love loves loved lieben liebt geliebt
    visit visits visited besuchen besucht besucht
    paint paints painted malen malt gemalt
    feed feeds fed füttern füttert gefüttert
    call calls called rufen ruft gerufen
    """.strip().splitlines()
]
_ADJECTIVES = [
    ("small", "klein"),
    ("big", "groß"),
    ("young", "jung"),
    ("happy", "fröhlich"),
    ("hungry", "hungrig"),
    ("quiet", "ruhig"),
]
_ADVERBS = [("today", "heute"), ("now", "jetzt"), ("sometimes", "manchmal"), ("here", "hier")]
_OPENINGS = [("I know that", "ich weiß, dass"), ("we ask whether", "wir fragen, ob")]

# The German article and adjective ending, as subject and as object; "p" is the plural.
_DEFINITE = {
    "m": (("der", "e"), ("den", "en")),
    "f": (("die", "e"), ("die", "e")),
    "n": (("das", "e"), ("das", "e")),
    "p": (("die", "en"), ("die", "en")),
}
_INDEFINITE = {
    "m": (("ein", "er"), ("einen", "en")),
    "f": (("eine", "e"), ("eine", "e")),
    "n": (("ein", "es"), ("ein", "es")),
    "p": (("zwei", "e"), ("zwei", "e")),
}


class _NounPhrase(NamedTuple):
    english: str
    german: str
    plural: bool


class _VerbPhrase(NamedTuple):
    english: str
    german_finite: str
    german_rest: str


def synthetic_pairs(count: int, seed: int = 0) -> list[Pair]:
    """`count` pairs, no two with the same source."""
    rng = random.Random(seed)
    pairs: dict[str, str] = {}
    while len(pairs) < count:
        english, german = _sentence(rng)
        pairs[_punctuate(english)] = _punctuate(german)
    return list(pairs.items())


def _sentence(rng: random.Random) -> tuple[list[str], list[str]]:
    subject, patient = _noun_phrase(rng, case=0), _noun_phrase(rng, case=1)
    verb = _verb_phrase(rng, subject.plural)
    english = [subject.english, verb.english, patient.english]
    end = [patient.german, verb.german_rest]
    form = rng.choice(["plain", "adverb first", "subordinate"])
    if form == "plain":
        return english, [subject.german, verb.german_finite, *end]
    if form == "adverb first":
        adverb, german_adverb = rng.choice(_ADVERBS)
        return [adverb, *english], [german_adverb, verb.german_finite, subject.german, *end]
    opening, german_opening = rng.choice(_OPENINGS)
    return [opening, *english], [german_opening, subject.german, *end, verb.german_finite]


def _noun_phrase(rng: random.Random, case: int) -> _NounPhrase:
    *forms, gender = rng.choice(_NOUNS)
    plural, definite = rng.random() < 0.3, rng.random() < 0.5
    article, ending = (_DEFINITE if definite else _INDEFINITE)["p" if plural else gender][case]
    english = ["the" if definite else "two" if plural else "a", forms[plural]]
    german = [article, forms[2 + plural]]
    if rng.random() < 0.5:
        adjective, stem = rng.choice(_ADJECTIVES)
        english.insert(1, adjective)
        german.insert(1, stem + ending)
    return _NounPhrase(" ".join(english), " ".join(german), plural)


def _verb_phrase(rng: random.Random, plural: bool) -> _VerbPhrase:
    see, sees, seen, sehen, sieht, gesehen = rng.choice(_VERBS)
    if plural:
        tenses = [
            (see, sehen, ""),
            (f"can {see}", "können", sehen),
            (f"have {seen}", "haben", gesehen),
        ]
    else:
        tenses = [(sees, sieht, ""), (f"can {see}", "kann", sehen), (f"has {seen}", "hat", gesehen)]
    return _VerbPhrase(*rng.choice(tenses))


def _punctuate(words: list[str]) -> str:
    text = " ".join(filter(None, words))
    return f"{text[0].upper()}{text[1:]}."
