"""`translate` and `evaluate`."""

import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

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


def translate(
    model: Model,
    texts: Annotated[
        list[str] | None, typer.Argument(metavar="[TEXT]...", help="Sentences.")
    ] = None,
    input_file: Annotated[
        Path | None, typer.Option("--input", metavar="FILE", help="Sentences, one a line.")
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
    process.tune_for_translating()
    from keras_transformer.data.lines import decode_lines, read_lines

    lines: Iterable[str]
    if texts:
        lines = map(process.argument_text, texts)
    elif input_file and str(input_file) != "-":
        lines = read_lines(input_file, encoding)
    else:
        lines = decode_lines(sys.stdin.buffer, "Standard input", encoding)
        batch_size = 1 if sys.stdin.isatty() else batch_size
    options = {"beam_size": beam_size, "length_penalty": length_penalty, "shortlist": shortlist}
    show_progress = batch_size > 1 and not sys.stdout.isatty()
    total = _count_lines(input_file, encoding) if show_progress else None
    for text in _translations(model, lines, total, show_progress, batch_size=batch_size, **options):
        print(text, flush=True)


def evaluate(
    model: Model,
    source: Annotated[Path, typer.Option(metavar="FILE", help="Sentences, one a line.")],
    reference: Annotated[
        Path, typer.Option(metavar="FILE", help="Their translations, line for line.")
    ],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print bleu, chrf and signature as JSON.")
    ] = False,
    beam_size: BeamSize = SEARCH_DEFAULTS.beam_size,
    length_penalty: LengthPenalty = SEARCH_DEFAULTS.length_penalty,
    shortlist: Shortlist = SEARCH_DEFAULTS.shortlist,
    encoding: Encoding = "utf-8",
) -> None:
    """Score a model's translations with sacreBLEU and chrF."""
    process.tune_for_translating()
    from keras_transformer.data import read_aligned
    from keras_transformer.evaluation import corpus_scores

    pairs = list(read_aligned(source, reference, encoding=encoding))
    sources, references = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    options = {"beam_size": beam_size, "length_penalty": length_penalty, "shortlist": shortlist}
    translations = _translations(model, sources, len(pairs), True, **options)
    scores = corpus_scores(list(translations), references)
    print(
        json.dumps(scores)
        if as_json
        else "BLEU {bleu:.2f}  chrF {chrf:.2f}\n{signature}".format(**scores)
    )


def _translations(
    model: Path, lines: Iterable[str], total: int | None, show_progress: bool, **options: Any
) -> Iterator[str]:
    from keras_transformer import Translator
    from keras_transformer.progress import bar, notice

    results = Translator.load(model)._stream(lines, **options)
    process.return_freed_memory()
    counted = bar(
        "Translating", unit="lines", iterable=results, total=total, disable=not show_progress
    )
    for number, result in enumerate(counted, 1):
        if result.truncated:
            notice(
                f"Line {number:,} was truncated: it, or its translation, reached a length limit."
            )
        yield result.text


def _count_lines(path: Path | None, encoding: str) -> int | None:
    """This also finds a fault in the file before any work is done. A pipe can be read only once."""
    from keras_transformer.data.lines import read_lines

    return sum(1 for _ in read_lines(path, encoding)) if path and path.is_file() else None
