"""From a checkpoint to a run folder."""

from pathlib import Path

from keras_transformer import runs
from keras_transformer.errors import InputError
from keras_transformer.exporting import checks, saved_model
from keras_transformer.pretrained import marian, t5
from keras_transformer.pretrained.checkpoint import Checkpoint
from keras_transformer.support.files import atomic_folder, require_unused

_FAMILIES = {"t5": t5, "marian": marian}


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
    kind = str(checkpoint.config.get("model_type"))
    if kind not in _FAMILIES:
        raise InputError(
            f"{name} is a {kind!r} model, but only {' and '.join(_FAMILIES)} can be imported."
        )
    family = _FAMILIES[kind]
    try:  # whatever can be refused without the weights is refused before their download
        model = family.build(checkpoint)
        vocabulary = family.vocabulary(checkpoint, prefix)
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"The config.json or vocab.json of {name} lacks {error}.") from error
    except (TypeError, ValueError) as error:
        raise InputError(f"The config.json of {name} makes no model. {error}") from error
    checks.require_same_ids(model, vocabulary.tokenizers[1])

    checkpoint.load(family.REQUIRED_TENSORS)
    values = list(family.weights(checkpoint, model))
    checkpoint.require_all_taken()
    assert {id(weight) for weight, _ in values} == set(map(id, model.weights))
    for weight, value in values:
        if value.shape != tuple(weight.shape):
            raise InputError(
                f"The config.json of {name} makes {weight.path} {tuple(weight.shape)}, but its "
                f"tensor is {value.shape}."
            )
        weight.assign(value)
    return runs.Run(model, vocabulary)
