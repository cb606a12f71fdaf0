"""Reading a glossary's terms from tables."""

from collections.abc import Sequence

from keras_transformer.data.formats import NOT_READ, format_of
from keras_transformer.data.languages import Codes, UnclearSides, from_name, parse_pair
from keras_transformer.data.lines import StrPath
from keras_transformer.data.rows import Row
from keras_transformer.data.sides import as_pair
from keras_transformer.data.tables import Table
from keras_transformer.errors import InputError
from keras_transformer.support.progress import notice

_ADVICE = (
    'Start the file with a header that calls one column "term" and one "translation", and no '
    "other a source, a target or a language."
)


def read_terms(
    paths: Sequence[StrPath], languages: Sequence[str] | None, encoding: str
) -> dict[str, str]:
    codes = parse_pair(languages) if languages else None
    terms: dict[str, str] = {}
    for path in paths:
        if NOT_READ.fullmatch(suffix := format_of(path)):
            raise InputError(f"{path} is a {suffix} file. Save the glossary as TSV or CSV.")
        try:
            rows = _rows(Table(path, encoding, codes), codes)
        except UnclearSides as error:
            raise InputError(f"{error.finding} {_ADVICE}") from None
        for line, (term, translation) in rows:
            if not (term and translation):
                raise InputError(
                    f"{path}, line {line:,}, lacks a cell: it has only {term or translation!r}. "
                    "Complete the row or remove it. A title needs a header below it."
                )
            if terms.setdefault(term, translation) != translation:
                raise InputError(
                    f"{path}, line {line:,}, translates {term!r} as {translation!r}, but an "
                    f"earlier row has {terms[term]!r}. Keep one."
                )
    return terms


def _rows(table: Table, languages: Codes | None) -> list[Row]:
    """Each with a term and its translation."""
    if table.is_empty:
        return []
    coded = table.columns_of_languages()[-2:]
    if not table.header and len(table.columns) == 4 and len(coded) == 2:  # "bike,Rad,EN,DE"
        places = [place for place in range(4) if place not in coded] + coded
    else:
        places = table.places()
    for column in (table.columns[place] for place in coded if place not in places):
        if "lang" in column.name.lower() and len(set(map(from_name, column.cells))) > 1:
            raise InputError(
                f"{table.name} has several languages in {column.name!r}. Keep only the model's "
                "rows, or give each row a source_lang and a target_lang."
            )
    rows = [row for row in table.read(places) if any(row.cells[:2])]
    named = {table.languages_at(places) or (), *(tuple(row.cells[2:]) for row in rows)}
    directions = sorted({" to ".join(codes).lower() for codes in named if any(codes)})
    has = f"{table.name} has terms for {' and '.join(directions[:10])}"

    if not languages:
        if len(directions) > 1:
            raise InputError(f"{has}, and the model's languages are not known. Keep only its rows.")
        if directions:
            notice(f"{has}. If the model translates the other way, swap the columns.")
        return [Row(line, cells[:2]) for line, cells in rows]
    kept = [Row(line, [*pair]) for line, cells in rows if any(pair := as_pair(cells, languages))]
    if len(kept) < len(rows):
        mismatch = f"{has}, but the model translates {' to '.join(languages)}."
        if not kept:
            raise InputError(mismatch)
        notice(f"{mismatch} Left out {len(rows) - len(kept):,} of its {len(rows):,} rows.")
    return kept
