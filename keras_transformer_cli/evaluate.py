"""`evaluate` and `score`."""

import itertools
import json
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
from keras_transformer_cli.translate import GlossaryFiles, read_glossary, reported

_PAIRS_AT_ONCE = 1024


def evaluate(
    reference: Annotated[
        Path, typer.Option(metavar="FILE", help="The right translations, one a line.")
    ],
    model: Annotated[
        list[Path] | None, typer.Argument(metavar="[MODEL]...", help="Models to translate with.")
    ] = None,
    hypothesis: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Translations to score, after the models'; repeatable."),
    ] = None,
    source: Annotated[
        Path | None, typer.Option(metavar="FILE", help="What the models translate, line for line.")
    ] = None,
    tokenize: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="sacreBLEU's tokeniser. By default, the language's."),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print each system's scores as a line of JSON.")
    ] = False,
    beam_size: BeamSize = SEARCH_DEFAULTS.beam_size,
    length_penalty: LengthPenalty = SEARCH_DEFAULTS.length_penalty,
    shortlist: Shortlist = SEARCH_DEFAULTS.shortlist,
    glossary: GlossaryFiles = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Score translations with sacreBLEU and chrF, and test each system against the first."""
    models, files = model or [], hypothesis or []
    if not models and not files:
        raise UsageError("Give a MODEL, or a file of translations with --hypothesis.")
    if models and not source:
        raise UsageError("A MODEL needs --source.")
    if glossary and not models:
        raise UsageError("--glossary needs a MODEL.")
    process.tune_for_translating()
    from keras_transformer import Translator, evaluation
    from keras_transformer.translation.loading import target_language

    # Every mistake is found before the first translation.
    references, columns = _read_beside(reference, [*files, *filter(None, [source])], encoding)
    languages = {*filter(None, map(target_language, models))}
    language = languages.pop() if len(languages) == 1 else None
    tokenize = tokenize or evaluation.choose_tokenization(references, language)
    evaluation.check_tokenization(tokenize)
    glossaries = {path: read_glossary(glossary, path, encoding) for path in models}
    search = {"beam_size": beam_size, "length_penalty": length_penalty, "shortlist": shortlist}

    def translations(path: Path) -> list[str]:
        options: dict[str, Any] = search | {"glossary": glossaries[path]}
        found = ([best] for best in Translator.load(path).stream(columns[-1], **options))
        return [best.text for (best,) in reported(found, len(references))]

    systems = [*map(translations, models), *columns[: len(files)]]
    scores = evaluation.compare(systems, references, tokenize)
    rows = [{"system": str(path)} | row for path, row in zip(models + files, scores, strict=True)]
    print("\n".join(map(json.dumps, rows)) if as_json else _report(rows))


def score(
    model: Model,
    source: Annotated[Path, typer.Option(metavar="FILE", help="Texts, one a line.")],
    target: Annotated[Path, typer.Option(metavar="FILE", help="Translations, line for line.")],
    encoding: Encoding = "utf-8",
) -> None:
    """Print each target's log-probability given its source, then a tab, and the same per piece."""
    process.tune_for_translating()
    from keras_transformer import Translator
    from keras_transformer.data import read_aligned
    from keras_transformer.support.progress import bar
    from keras_transformer.translation.token_counts import PieceCounter

    # A pipe can be read only once. Files that differ in length are refused before any work.
    total = None
    if source.is_file() and target.is_file():
        total = sum(1 for _ in read_aligned(source, target, encoding=encoding))
    translator, count = Translator.load(model), PieceCounter(model)
    lines = read_aligned(source, target, encoding=encoding)
    pairs = iter(bar("Scoring", unit="pairs", iterable=lines, total=total))
    while window := list(itertools.islice(pairs, _PAIRS_AT_ONCE)):
        sides = list(zip(*window, strict=True))
        for log_probability, pieces in zip(translator.score(*sides), count(*sides), strict=True):
            print(f"{log_probability:.4f}\t{log_probability / pieces:.4f}")


def _read_beside(
    reference: Path, paths: list[Path], encoding: str
) -> tuple[list[str], list[list[str]]]:
    """The references, and as many lines of each other file. Blank lines at an end do not count."""
    from keras_transformer.data.lines import read_lines

    references, *columns = (list(read_lines(path, encoding)) for path in (reference, *paths))
    count = min(map(len, (references, *columns)))
    if any(line.strip() for lines in (references, *columns) for line in lines[count:]):
        path, lines = max(
            zip(paths, columns, strict=True), key=lambda x: abs(len(x[1]) - len(references))
        )
        raise UsageError(
            f"{path} has {len(lines):,} lines but {reference} has {len(references):,}. Line N of "
            "one must go with line N of the other."
        )
    return references[:count], [lines[:count] for lines in columns]


def _report(rows: list[dict[str, Any]]) -> str:
    if len(rows) == 1:
        return (
            "BLEU {bleu:.2f}  chrF {chrf:.2f}\n{signature}\n"
            "95% confidence: BLEU ± {bleu_ci:.2f}, chrF ± {chrf_ci:.2f}"
        ).format(**rows[0])

    def cell(row: dict[str, Any], key: str) -> str:
        test = f"p = {row[f'{key}_p']:.3f}" if f"{key}_p" in row else "baseline"
        return f" {row[key]:5.2f} ± {row[f'{key}_ci']:.2f}  {test:9}"

    width = max(len(row["system"]) for row in rows)
    lines = [f"{r['system']:{width}}  BLEU{cell(r, 'bleu')}  chrF{cell(r, 'chrf')}" for r in rows]
    return "\n".join([*map(str.rstrip, lines), rows[0]["signature"]])
