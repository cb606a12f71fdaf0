"""A small translation task that needs no download: English into an invented language.

Each word has one translation, but the order changes. The place comes first and the verb last,
articles and adjectives follow their noun, and the object's words take an "n":

    the small dog sees a red bird in this garden
    gardeno tiu en hundo eta la birdon rugan unun vidas
"""

import random
from typing import NamedTuple

__all__ = ["examples", "splits"]

LANGUAGES = "en", "art"  # ISO 639's code for an invented language


def _words(text: str) -> list[tuple[str, str]]:
    return [(entry.split("=")[0], entry.split("=")[1]) for entry in text.split()]


_ARTICLES = _words("the=la a=unu this=tiu every=kiu")
_ADJECTIVES = _words(
    "small=eta big=granda red=ruga green=verda white=blanka black=nigra young=juna happy=gaja "
    "tired=laca quiet=kvieta brave=brava clever=lerta hungry=malsata wild=sovaga"
)
_NOUNS = _words(
    "dog=hundo cat=kato bird=birdo horse=cevalo fox=vulpo bear=urso mouse=muso wolf=lupo "
    "goat=kapro duck=anaso frog=rano rabbit=kuniklo child=infano farmer=bieno teacher=instruo"
)
_VERBS = _words(
    "sees=vidas follows=sekvas finds=trovas helps=helpas hears=audas likes=satas calls=vokas "
    "feeds=nutras greets=salutas fears=timas"
)
_PREPOSITIONS = _words("in=en near=apud behind=post beyond=trans")
_PLACES = _words("garden=gardeno house=domo forest=arbaro river=rivero town=urbo field=kampo")


class Example(NamedTuple):
    source: str
    target: str
    alignment: list[tuple[int, int]]  # (source word, target word), in the target's order


def examples(count: int, *, seed: int = 0) -> list[Example]:
    """Different sentences. The first `n` are the same for any `count` of at least `n`."""
    generator = random.Random(seed)
    found: dict[str, Example] = {}
    while len(found) < count:
        example = _example(generator)
        found[example.source] = example
    return list(found.values())


def splits() -> tuple[list[Example], list[Example], list[Example]]:
    """Training, validation and test examples, with no sentence in two of them."""
    everything = examples(6400)
    return everything[:6000], everything[6000:6200], everything[6200:]


def _example(generator: random.Random) -> Example:
    source: list[str] = []

    def say(word: tuple[str, str], ending: str = "") -> list[tuple[int, str]]:
        source.append(word[0])
        return [(len(source) - 1, word[1] + ending)]

    def phrase(noun: tuple[str, str], ending: str = "") -> list[tuple[int, str]]:
        article = say(articles.pop(), ending)
        adjective = say(adjectives.pop(), ending) if generator.random() < 0.6 else []
        return say(noun, ending) + adjective + article

    articles, adjectives = generator.sample(_ARTICLES, 3), generator.sample(_ADJECTIVES, 3)
    who, whom = generator.sample(_NOUNS, 2)
    subject, verb, thing = phrase(who), say(generator.choice(_VERBS)), phrase(whom, "n")
    place = []
    if generator.random() < 0.5:
        preposition = say(generator.choice(_PREPOSITIONS))
        place = phrase(generator.choice(_PLACES)) + preposition
    target = place + subject + thing + verb
    alignment = [(origin, index) for index, (origin, _) in enumerate(target)]
    return Example(" ".join(source), " ".join(word for _, word in target), alignment)
