"""`train`: which pairs, and which settings."""

import enum
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from keras_transformer_cli import process
from keras_transformer_cli.options import Encoding, UsageError

Pairs = Iterable[tuple[str, str]]


class Dataset(enum.StrEnum):
    demo = "demo"
    multi30k = "multi30k"


def _data(help: str, metavar: str | None = "FILE") -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel="Data")


def train(
    out: Annotated[Path, typer.Option(metavar="RUN", help="The run folder to write or continue.")],
    preset: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="tiny (the default), tiny-long, base, big, seq2seq, rnnsearch or luong.",
        ),
    ] = None,
    epochs: Annotated[int | None, typer.Option(metavar="N", help="Passes over the corpus.")] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="Fixes weights, order and dropout.")
    ] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change any setting; may be repeated."),
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="TOML with the keys of --set.")
    ] = None,
    init_from: Annotated[
        Path | None,
        typer.Option(metavar="MODEL", help="A run folder or a SavedModel to fine-tune."),
    ] = None,
    prose: Annotated[
        bool | None,
        typer.Option(
            "--prose/--no-prose",
            help="Whether it translates sentences. By default, if the data names two languages.",
        ),
    ] = None,
    dataset: Annotated[Dataset | None, _data("A built-in corpus.", None)] = None,
    data_dir: Annotated[
        Path | None, _data("Read Multi30k here, not from the network.", "DIR")
    ] = None,
    source: Annotated[list[Path] | None, _data("Sentences, one a line; may be repeated.")] = None,
    target: Annotated[list[Path] | None, _data("Their translations, line for line.")] = None,
    pairs: Annotated[
        list[Path] | None, _data("TSV, CSV, TMX or JSON Lines; may be repeated.")
    ] = None,
    languages: Annotated[
        str | None, _data("The source's and the target's, such as en,de.", "A,B")
    ] = None,
    columns: Annotated[str | None, _data("Two columns or keys, by name or from 1.", "A,B")] = None,
    header: Annotated[
        bool | None,
        typer.Option(
            "--header/--no-header", help="Whether tables have one.", rich_help_panel="Data"
        ),
    ] = None,
    valid_source: Annotated[
        list[Path] | None, _data("Validation sentences; else some are held out.")
    ] = None,
    valid_target: Annotated[list[Path] | None, _data("Their translations.")] = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Train a translator, and export it as a SavedModel. Run it again to continue."""
    if sum(map(bool, (dataset, source or target, pairs))) != 1:
        raise UsageError("Give one of --dataset, --source with --target, or --pairs.")
    for flag, value, needs, other in (
        ("--source", source, "--target", target),
        ("--target", target, "--source", source),
        ("--valid-source", valid_source, "--valid-target", valid_target),
        ("--valid-target", valid_target, "--valid-source", valid_source),
        ("--columns", columns, "--pairs", pairs),
        ("--header or --no-header", header is not None, "--pairs", pairs),
        ("--data-dir", data_dir, "--dataset multi30k", dataset == Dataset.multi30k),
    ):
        if value and not other:
            raise UsageError(f"{flag} needs {needs}.")
    for sources, targets in ((source, target), (valid_source, valid_target)):
        if len(sources or ()) != len(targets or ()):
            raise UsageError("Give as many files of targets as of sources, in the same order.")
    named = {"epochs": epochs, "seed": seed, "languages": languages, "prose": prose}
    flags = _parse_changes(changes or []) | {k: v for k, v in named.items() if v is not None}

    process.tune_for_training()
    import keras_transformer
    from keras_transformer.data import read_pairs
    from keras_transformer.data.pairs import PairStream

    settings: dict[str, Any] = (_read_config(config) if config else {}) | flags
    preset_in_file = settings.pop("preset", None)
    preset = preset or preset_in_file
    keras_transformer.tune_process("train", recurrent=_is_recurrent(preset, out, init_from))
    training: Pairs
    validation: Pairs | None = None
    if dataset:
        training, validation = _built_in(dataset, data_dir)
    elif source and target:
        training = _aligned(source, target, encoding)
    elif pairs:
        sides = {"columns": columns and columns.split(","), "languages": settings.get("languages")}
        files = [read_pairs(path, **sides, header=header, encoding=encoding) for path in pairs]
        training = PairStream.chain(files)
    if valid_source and valid_target:
        validation = _aligned(valid_source, valid_target, encoding)
    keras_transformer.train(
        training,
        out,
        validation_pairs=validation,
        preset=preset,
        init_from=init_from,
        settings=settings,
    )


def _aligned(sources: list[Path], targets: list[Path], encoding: str) -> Pairs:
    from keras_transformer.data import read_aligned
    from keras_transformer.data.pairs import PairStream

    files = zip(sources, targets, strict=True)
    return PairStream.chain(read_aligned(*sides, encoding=encoding) for sides in files)


def _is_recurrent(preset: str | None, *folders: Path | None) -> bool:
    """By the first of `folders` that is a run, or else by the preset."""
    from keras_transformer.models import RecurrentSeq2Seq
    from keras_transformer.runs import RunFolder
    from keras_transformer.runs.config import TrainedConfig

    for folder in map(RunFolder, filter(None, folders)):
        if folder.is_run:
            config = folder.read_config()
            return isinstance(config, TrainedConfig) and config.model == RecurrentSeq2Seq.__name__
    return preset in RecurrentSeq2Seq.presets


def _built_in(dataset: Dataset, folder: Path | None) -> tuple[Pairs, Pairs]:
    from keras_transformer.data import demo, multi30k
    from keras_transformer.data.pairs import PairStream, Reader

    if dataset == Dataset.demo:
        training, validation, _ = ([(e.source, e.target) for e in split] for split in demo.splits())

        def with_languages() -> Reader:
            yield from training
            return demo.LANGUAGES

        return PairStream(with_languages()), validation
    folder = folder or multi30k.download()
    return multi30k.read(folder, "train"), multi30k.read(folder, "val")


def _parse_changes(changes: list[str]) -> dict[str, Any]:
    parts = [change.partition("=") for change in changes]
    for key, equals, _ in parts:
        if not equals:
            raise UsageError(f"--set takes KEY=VALUE, but got {key!r}.")
    return {key.strip(): value.strip() for key, _, value in parts}


def _read_config(path: Path) -> dict[str, Any]:
    from keras_transformer.data.lines import read_lines

    try:
        config = tomllib.loads("\n".join(read_lines(path, advice="TOML must be saved as UTF-8.")))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None
    for key, value in config.items():
        if isinstance(value, dict | list):
            raise UsageError(
                f"{path}: `{key}` is a table or a list, but settings are flat: KEY = VALUE."
            )
    return config
