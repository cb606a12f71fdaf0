"""`translate`."""

import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from keras_transformer_cli import process
from keras_transformer_cli.options import (
    SEARCH_DEFAULTS,
    BeamSize,
    Encoding,
    LengthPenalty,
    Model,
    Shortlist,
    UsageError,
)

if TYPE_CHECKING:
    from keras_transformer.translation.glossary import Glossary
    from keras_transformer.translation.translator import Translation

GlossaryFiles = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE", help="Terms and the translation that each must get: TSV or CSV."),
]


def translate(
    model: Model,
    texts: Annotated[list[str] | None, typer.Argument(metavar="[TEXT]...", help="Texts.")] = None,
    input_file: Annotated[
        Path | None, typer.Option("--input", metavar="FILE", help="Texts, one a line.")
    ] = None,
    glossary: GlossaryFiles = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print text, score and truncated as JSON, a line each.")
    ] = False,
    n_best: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Print N translations: line number, score and text."),
    ] = None,
    beam_size: BeamSize = SEARCH_DEFAULTS.beam_size,
    length_penalty: LengthPenalty = SEARCH_DEFAULTS.length_penalty,
    batch_size: Annotated[
        int, typer.Option(min=1, metavar="N", help="Sentences at once; 1 answers each as it comes.")
    ] = 32,
    shortlist: Shortlist = SEARCH_DEFAULTS.shortlist,
    encoding: Encoding = "utf-8",
) -> None:
    """Translate arguments, a file or standard input: one line out for each line in."""
    if texts and input_file:
        raise UsageError("Give sentences or --input, not both.")
    if n_best and (shortlist or length_penalty != SEARCH_DEFAULTS.length_penalty):
        raise UsageError("--n-best takes neither --shortlist nor --length-penalty.")
    process.tune_for_translating()
    from keras_transformer import Translator
    from keras_transformer.data.lines import decode_lines, read_lines

    lines: Iterable[str]
    if texts:
        lines = map(process.argument_text, texts)
    elif input_file and str(input_file) != "-":
        lines = read_lines(input_file, encoding)
    else:
        lines = decode_lines(sys.stdin.buffer, "Standard input", encoding)
        batch_size = 1 if sys.stdin.isatty() else batch_size
    show_progress = batch_size > 1 and not sys.stdout.isatty()
    total = _count_lines(input_file, encoding) if show_progress else None
    options: dict[str, Any] = {"glossary": read_glossary(glossary, model, encoding)}
    options |= {"batch_size": batch_size}
    translator = Translator.load(model)
    process.return_freed_memory()
    if n_best:
        found = translator.stream_alternatives(lines, n=max(n_best, beam_size), **options)
    else:
        options |= {"beam_size": beam_size, "length_penalty": length_penalty}
        found = ([best] for best in translator.stream(lines, shortlist=shortlist, **options))
    for number, results in enumerate(reported(found, total, show_progress), 1):
        print(_formatted(number, results[:n_best], as_json, bool(n_best)), flush=True)


def read_glossary(paths: list[Path] | None, model: Path, encoding: str) -> "Glossary | None":
    from keras_transformer.translation.glossary import Glossary
    from keras_transformer.translation.loading import languages

    return Glossary.read(*paths, languages=languages(model), encoding=encoding) if paths else None


def reported(
    found: Iterable[list["Translation"]], total: int | None, show_progress: bool = True
) -> Iterator[list["Translation"]]:
    """Each line's translations, with a progress bar, and a notice where the best was cut."""
    from keras_transformer.support.progress import bar, notice

    lines = bar("Translating", unit="lines", iterable=found, total=total, disable=not show_progress)
    for number, results in enumerate(lines, 1):
        if results[0].truncated:
            notice(f"Line {number:,} was truncated: its translation reached the length limit.")
        yield results


def _formatted(number: int, results: list["Translation"], as_json: bool, several: bool) -> str:
    if as_json:
        alternatives = {"alternatives": [result._asdict() for result in results]} if several else {}
        return json.dumps(results[0]._asdict() | alternatives, ensure_ascii=False)
    if several:
        return "\n".join(f"{number}\t{result.score:.4f}\t{result.text}" for result in results)
    return results[0].text


def _count_lines(path: Path | None, encoding: str) -> int | None:
    """This also finds a fault in the file before any work is done. A pipe can be read only once."""
    from keras_transformer.data.lines import read_lines

    return sum(1 for _ in read_lines(path, encoding)) if path and path.is_file() else None
