"""From a published translator to a run folder."""

from pathlib import Path

from keras_transformer import runs
from keras_transformer.errors import InputError
from keras_transformer.exporting import checks, saved_model
from keras_transformer.pretrained import loading
from keras_transformer.pretrained.checkpoint import Checkpoint
from keras_transformer.support.files import atomic_folder, require_unused
from keras_transformer.tokenizers.tokenizer import Tokenizer

_TRANSLATORS = ("t5", "marian")


def import_checkpoint(
    name: str, out: Path, *, prefix: str = "", revision: str | None = None
) -> None:
    """Write the hub model or folder `name` as the run folder `out`, with its SavedModel."""
    require_unused(out)
    run = read_checkpoint(name, prefix=prefix, revision=revision)
    with atomic_folder(out) as draft:
        origin = f"{name} --revision {revision}" if revision else name
        runs.RunFolder(draft).create_imported(run, imported_from=origin)
        saved_model.add_version(run, runs.RunFolder(draft).saved_models)


def read_checkpoint(name: str, *, prefix: str = "", revision: str | None = None) -> runs.Run:
    checkpoint = Checkpoint(name, revision)
    if (kind := str(checkpoint.config.get("model_type"))) not in _TRANSLATORS:
        raise InputError(
            f"{name} is a {kind!r} model, but only {' and '.join(_TRANSLATORS)} can be imported as "
            "a run. In Python, `from_pretrained` opens encoders and language models."
        )
    if kind == "t5":
        checkpoint.file("spiece.model")  # a run stores its vocabulary in that form
    model, tokenizer, filled = loading.read(checkpoint)
    assert set(map(id, filled)) == set(map(id, model.weights))
    checks.require_same_ids(model, tokenizer.target or tokenizer)
    source = Tokenizer(tokenizer.pieces, task_prefix=prefix, metadata=tokenizer.metadata)
    return runs.Run(model, runs.Vocabulary(source, tokenizer.target))
