"""What the names of columns or keys say about the two sides of a pair."""

import re
from collections.abc import Sequence

from keras_transformer.data.languages import Language, fold, from_code, from_name, places_of

SOURCE, TARGET, _TEXT = "source", "target", "text"
_ROLES = dict.fromkeys(("source", "src", "input", "original"), SOURCE) | dict.fromkeys(
    ("target", "tgt", "trg", "output", "translation", "translated", "reference"), TARGET
)
_FILLER = re.compile(r"(text|sentence|phrase|word|segment|lang|language)s?")
# Language codes that are everyday words too, so that "it", "es" may well be a pair.
_CODE_OR_WORD = re.compile("am|an|as|be|he|hi|is|it|my|no|or|so|to|cat|her|ice|may|per|run|sun")

Label = Language | str


def label(name: str) -> Label | None:
    """The language or the role that a name such as "de-DE" or "Source text" gives its column."""
    if language := from_name(name):
        return language
    name = re.sub(r"\s*\([^()]*\)$", "", fold(name))  # "English (US)"
    if not re.fullmatch(r"\w+([-/ ]\w+){0,2}", name):
        return None
    words = [word for word in re.split("[-/ _]", name) if not _FILLER.fullmatch(word)]
    if len(words) > 1:  # "source_en", but not "it is"
        labels = [_ROLES.get(word) or from_name(word) for word in words]
        languages = [found for found in labels if isinstance(found, Language)]
        return languages[0] if len(labels) == 2 and all(labels) and len(languages) == 1 else None
    return _ROLES.get(words[0]) or from_name(words[0]) if words else _TEXT


def names_two_sides(names: Sequence[str]) -> bool:
    """The one rule for a header: it names two different languages, or a source and a target."""
    labels = set(map(label, names)) - {None}
    return len(labels - {_TEXT}) >= 2 or labels == {_TEXT, TARGET}


def may_be_words(names: Sequence[str]) -> bool:
    codes = [fold(name) for name in names if label(name)]
    return "en" not in codes and any(map(_CODE_OR_WORD.fullmatch, codes))


def by_language(names: Sequence[str], languages: Sequence[str], where: str) -> list[int] | None:
    """The places of the two languages, if each has exactly one."""
    labels = [label(name) or from_code(name) for name in names]
    among = [found if isinstance(found, Language) else None for found in labels]
    source, target = (places_of(code, among, where) for code in languages)
    return source + target if len(source) == len(target) == 1 and source != target else None


def by_role(names: Sequence[str]) -> list[int] | None:
    """The places of the source and the target, if each has exactly one."""
    labels = list(map(label, names))
    roles = SOURCE if SOURCE in labels else _TEXT, TARGET
    return list(map(labels.index, roles)) if all(labels.count(r) == 1 for r in roles) else None


def listed(names: Sequence[str]) -> str:
    return ", ".join(f"{name[:40]!r}" for name in names[:10])
