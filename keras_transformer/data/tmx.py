"""Pairs from a translation memory in TMX."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from lxml import etree

from keras_transformer.data.languages import from_code, places_of
from keras_transformer.data.lines import StrPath, opened, unpacked
from keras_transformer.errors import InputError

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"

Unit = list[tuple[str, str]]  # each variant's language and text


def read_tmx(path: StrPath, languages: Sequence[str] | None) -> Iterator[tuple[str, str]]:
    """A segment keeps the original's inline codes, such as the `<b>` that a `<bpt>` holds.

    Without `languages`, the file must have two, of which its header names the source.
    """
    seen: set[str] = set()
    chosen, any_pair = languages, False

    @functools.lru_cache(maxsize=256)
    def sides(codes: tuple[str, ...]) -> list[list[int]]:
        among = list(map(from_code, codes))
        source, target = (places_of(code, among, str(path)) for code in chosen or ())
        return [source, [place for place in target if place not in source]]

    for source_language, unit in _units(path):
        codes = tuple(code for code, _ in unit)
        if languages is None and not seen.issuperset(codes):
            chosen = _direction(path, source_language, seen.union(codes))
            sides.cache_clear()
        seen.update(codes)
        pairs = list(itertools.product(*sides(codes))) if chosen else []
        any_pair |= bool(pairs)
        # A unit that lacks a side is counted as a pair with an empty one.
        yield from [(unit[source][1], unit[target][1]) for source, target in pairs] or [("", "")]
    if seen and not any_pair:
        raise _which_languages(path, seen)


def _direction(path: StrPath, source: str, codes: set[str]) -> tuple[str, str] | None:
    wanted, languages = from_code(source), {code: from_code(code) for code in sorted(codes)}
    others = [code for code, it in languages.items() if not (wanted and it and wanted.fits(it))]
    if len({languages[code] for code in others}) > 1:
        raise _which_languages(path, codes)
    return (source, others[0]) if others else None


def _which_languages(path: StrPath, codes: set[str]) -> InputError:
    return InputError(
        f"{path} has the languages {', '.join(sorted(codes)[:20])}. Name the source and the target "
        "with --languages."
    )


def _units(path: StrPath) -> Iterator[tuple[str, Unit]]:
    """Each unit, with the header's source language. Only one is in memory at a time."""
    source_language = ""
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
                if etree.QName(element).localname == "header":
                    source_language = element.get("srclang", "")
                    continue
                yield source_language, list(map(_variant, element.iterfind("{*}tuv")))
                element.clear()
                while element.getprevious() is not None:
                    del element.getparent()[0]
        except etree.XMLSyntaxError as error:
            raise InputError(f"{path} is not valid XML: {error.msg}.") from None


def _variant(tuv: Any) -> tuple[str, str]:
    text = "".join(part for segment in tuv.iterfind("{*}seg") for part in segment.itertext())
    return tuv.get(_XML_LANG) or tuv.get("lang", ""), text  # TMX 1.1 has the plain attribute
