"""Pairs from a translation memory in TMX."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from lxml import etree

from keras_transformer.data.languages import Codes, codes_of, from_code, places_of
from keras_transformer.data.lines import StrPath, opened, unpacked
from keras_transformer.data.pairs import Reader
from keras_transformer.errors import InputError
from keras_transformer.support.progress import notice

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_ADVICE = "Name the source and the target with --languages."


class _Unit(NamedTuple):
    source_language: str  # empty where any may be the source
    codes: tuple[str, ...]
    texts: list[str]


def read_tmx(path: StrPath, languages: Codes | None) -> Reader:
    """A segment keeps the original's inline codes, such as the `<b>` that a `<bpt>` holds.

    Without `languages`, the file must have two, and every unit the same one as its source.
    """
    seen: set[str] = set()
    chosen, any_pair = languages, False
    direction = functools.lru_cache(maxsize=256)(functools.partial(_direction, path))
    places = functools.lru_cache(maxsize=256)(functools.partial(_places, path))
    for source_language, codes, texts in _units(path):
        seen.update(codes)
        if not languages:
            chosen = direction(chosen, source_language, codes)
        pairs = [(texts[a], texts[b]) for a, b in places(chosen, codes)] if chosen else []
        any_pair |= bool(pairs)
        yield from pairs or [("", "")]  # a unit that lacks a side is counted
    if seen and not any_pair:
        raise _which_languages(path, seen)
    return languages or (codes_of(*map(from_code, chosen)) if chosen else None)


def _places(path: StrPath, languages: Codes, codes: tuple[str, ...]) -> list[tuple[int, int]]:
    """Each variant in the source's language, with each in the target's."""
    among = list(map(from_code, codes))
    sources, targets = (places_of(code, among, str(path)) for code in languages)
    return list(itertools.product(sources, [place for place in targets if place not in sources]))


def _direction(
    path: StrPath, before: Codes | None, source: str, codes: tuple[str, ...]
) -> Codes | None:
    """The languages of the units so far, of which this is the last."""
    if before and source and not _fits(source, before[0]):
        raise InputError(f"{path} has units with srclang {before[0]}, and with {source}. {_ADVICE}")
    source, *targets = before or [source]
    targets += [code for code in codes if not _fits(source, code)]
    if len(set(map(from_code, targets))) > 1:
        raise _which_languages(path, {*codes, *targets})
    return (source, targets[0]) if source and targets else None


def _fits(first: str, second: str) -> bool:
    one, other = from_code(first), from_code(second)
    return bool(one and other and one.fits(other))


def _which_languages(path: StrPath, codes: set[str]) -> InputError:
    return InputError(f"{path} has the languages {', '.join(sorted(codes)[:20])}. {_ADVICE}")


def _units(path: StrPath) -> Iterator[_Unit]:
    """Only one is in memory at a time."""
    default, with_sub_flows = "", 0
    with opened(path) as file:
        elements = etree.iterparse(
            unpacked(file),
            tag=("{*}header", "{*}tu"),
            resolve_entities="internal",
            remove_comments=True,
            remove_pis=True,
        )
        try:
            for _, element in elements:
                source = element.get("srclang", "").lower().replace("*all*", "")
                if etree.QName(element).localname == "header":
                    default = source
                    continue
                if element.find(".//{*}sub") is not None:  # a text of its own, such as a footnote
                    etree.strip_elements(element, "{*}sub", with_tail=False)
                    with_sub_flows += 1
                variants = element.findall("{*}tuv")
                codes, texts = tuple(map(_code, variants)), list(map(_text, variants))
                yield _Unit(source or default, codes, texts)
                element.clear()
                while element.getprevious() is not None:
                    del element.getparent()[0]
        except etree.XMLSyntaxError as error:
            raise InputError(f"{path} is not valid XML: {error.msg}.") from None
    if with_sub_flows:
        notice(f"{path}: left out the <sub> texts, such as footnotes, of {with_sub_flows:,} units.")


def _code(variant: Any) -> str:
    return variant.get(_XML_LANG) or variant.get("lang", "")  # TMX 1.1 has the plain attribute


def _text(variant: Any) -> str:
    return "".join(part for segment in variant.iterfind("{*}seg") for part in segment.itertext())
