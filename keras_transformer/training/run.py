"""`train`: a whole run, from pairs to a SavedModel."""

import errno
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_transformer.data.batches import Batches
from keras_transformer.data.pairs import PairStream
from keras_transformer.data.shards import Pair, Shards
from keras_transformer.errors import InputError, TemporaryError
from keras_transformer.exporting import saved_model
from keras_transformer.layers.keras_support.parts import describe
from keras_transformer.layers.kernels.chunks import CHUNK_SIZE
from keras_transformer.models.translation import TranslationModel
from keras_transformer.runs import Run, RunFolder, Vocabulary
from keras_transformer.runs.config import Digests
from keras_transformer.runs.names import weights_digest
from keras_transformer.runs.progress import Progress
from keras_transformer.runs.settings import EXPORT_KEYS, MODELS, Recipe, Settings, resolve
from keras_transformer.support.progress import notice
from keras_transformer.training import cleaning, preparation
from keras_transformer.training.devices import (
    Cluster,
    choose_precision,
    describe_devices,
    find_cluster,
    micro_batch_tokens,
)
from keras_transformer.training.epochs import Epochs, total_steps
from keras_transformer.training.records import Records
from keras_transformer.training.sampled_softmax import SoftmaxSampler
from keras_transformer.training.trainer import Trainer
from keras_transformer.training.validation import Validation
from keras_transformer.translation.loading import load_decoder


def train(
    pairs: Iterable[Pair],
    out: str | os.PathLike[str],
    *,
    validation_pairs: Iterable[Pair] | None = None,
    preset: str | None = None,
    init_from: str | os.PathLike[str] | None = None,
    settings: dict[str, Any] | None = None,
    prose: bool | None = None,
) -> None:
    """Do what `keras-transformer train` does: train a translator into the run folder `out`.

    Called again, it continues an interrupted run and leaves a finished one alone.

    Args:
        pairs: `(source, target)` strings, read once. `keras_transformer.data` reads files.
        validation_pairs: The same. By default, some of `pairs` are held out.
        preset: The model's shape and recipe; "tiny" by default.
        init_from: A run folder or a SavedModel to fine-tune. It gives the shape and the vocabulary.
        settings: Changes to the preset, with the keys of docs/settings.md.
        prose: The setting of that name: whether the model translates sentences. By default it does
            if `pairs` come straight from a reader whose files name two languages, or if the model
            to fine-tune translates.
    """
    settings = (settings or {}) | ({} if prose is None else {"prose": prose})
    cluster, folder = find_cluster(), RunFolder(out)  # a cluster must be set up before any tensor
    parent_folder = None if init_from is None else RunFolder(init_from)
    parent = _load_parent(parent_folder) if parent_folder else None
    with _plain_failures(folder), folder.locked() if cluster.is_chief else nullcontext():
        resuming = folder.is_run
        chosen = _choose_settings(folder, preset, settings, parent)
        recipe, scratch = chosen.recipe, folder.path if cluster.is_chief else None
        by_source = folder.splits_by_source
        split = cleaning.split(pairs, validation_pairs, recipe, scratch, by_source=by_source)
        parent_digest = weights_digest(parent.model) if parent else None
        digests = Digests.model_validate({**split.digests, "parent": parent_digest})
        if resuming:
            folder.require_same_run(chosen, digests, parent_folder)
            vocabulary = folder.read_vocabulary()
            if _conclude(folder, chosen, cluster):
                return
        else:
            languages = pairs.languages if isinstance(pairs, PairStream) else None
            vocabulary = preparation.learn_vocabulary(split.corpus, recipe, parent, languages)
            chosen = chosen.filled({"vocabulary_size": vocabulary.tokenizer.vocabulary_size})
            preparation.require_memory(chosen, vocabulary)

        # This copy validates. The one that trains may be spread over devices.
        model = preparation.build_model(chosen, vocabulary, parent, "float32")
        shards = preparation.tokenize(split, vocabulary, model, recipe, scratch)
        if not resuming and "max_length" not in settings:
            shards.require_few_too_long()
        trainer, batches = make_trainer(chosen, vocabulary, parent, shards, cluster)
        validation = Validation(model, vocabulary, split.validation, recipe)
        steps = total_steps(recipe, batches)
        if cluster.is_chief and resuming:
            folder.update_config(settings=chosen.flat(), total_steps=steps, exported_step=None)
        elif cluster.is_chief:
            folder.create_trained(vocabulary, preset, chosen.for_length(steps), digests, steps)

        progress = _restore(folder if resuming else None, trainer, cluster)
        with Records(folder, progress) if cluster.is_chief else nullcontext() as records:
            Epochs(recipe, progress, validation, records).run(trainer, batches)
        if cluster.is_chief:
            _export(folder, progress)


def _load_parent(folder: RunFolder) -> Run:
    parent = load_decoder(folder.path)
    if type(parent.model) not in MODELS.values():
        raise InputError(
            f"{folder.path} holds a {type(parent.model).__name__}, and `train` fine-tunes only a "
            f"{' or a '.join(MODELS)}. Train it with `fit`."
        )
    if any(describe(parent.model).get(change) for change in ("lora", "quantized")):
        raise InputError(
            f"{folder.path} is quantised, or has LoRA. Export it in floats, and merged."
        )
    return parent


def _choose_settings(
    folder: RunFolder, preset: str | None, changes: dict[str, Any], parent: Run | None
) -> Settings:
    """A run goes on from the settings that it has stored, whatever its preset says today."""
    if not folder.is_run:
        return resolve(preset, changes, parent.model if parent else None)
    config = folder.read_trained_config()
    if preset in (None, config.preset):
        return config.parsed_settings().changed(changes).filled(config.settings)
    return resolve(preset, changes, parent.model if parent else None).filled(config.settings)


def _conclude(folder: RunFolder, settings: Settings, cluster: Cluster) -> bool:
    """If the run has no more updates to make, see that it is exported, and return True."""
    config, progress = folder.read_trained_config(), folder.checkpoints.latest_progress()
    changed = {key for key, value in settings.flat().items() if config.settings[key] != value}
    exported = config.exported_step is not None and folder.has_model_file
    if progress is None and exported:  # deleted, perhaps to save space
        if changed:
            raise InputError(
                f"{folder.path} has no checkpoint to continue from. Use it with --init-from."
            )
        notice(f"{folder.path} has finished training.")
        return True
    if progress is None or not (limits := progress.limits_reached(settings.recipe)):
        return False
    if exported and progress.step == config.exported_step and not changed & EXPORT_KEYS:
        if cluster.is_chief:
            folder.mend_history(progress.history)
        keys = "` and `".join(limits)
        notice(f"{folder.path} has finished training. To continue it, raise `{keys}`.")
    elif cluster.is_chief:
        folder.update_config(settings=settings.flat(), exported_step=None)
        folder.write_history(progress.history)
        _export(folder, progress)
    return True


@contextmanager
def _plain_failures(folder: RunFolder) -> Iterator[None]:
    """Say in plain words what went wrong with the machine, and what to do."""
    try:
        yield
    except (OSError, MemoryError, tf.errors.ResourceExhaustedError) as error:
        if any(os.strerror(number) in str(error) for number in (errno.ENOSPC, errno.EDQUOT)):
            raise TemporaryError(
                f"The disk that holds {folder.path} is full. The last checkpoint is intact: free "
                "some space, and run the same command again."
            ) from error
        if isinstance(error, OSError):
            raise
        raise InputError(
            "Training ran out of memory. Start a new run with a lower `micro_batch_tokens` or "
            "`max_length`, or a smaller model."
        ) from error
    except (tf.errors.UnavailableError, tf.errors.AbortedError) as error:
        raise TemporaryError(
            "Contact with another worker was lost. Start every worker again, to continue from "
            "the last checkpoint."
        ) from error


def make_trainer(
    settings: Settings,
    vocabulary: Vocabulary,
    parent: Run | None,
    shards: Shards,
    cluster: Cluster,
) -> tuple[Trainer, Batches]:
    recipe, strategy = settings.recipe, cluster.strategy
    replicas = strategy.num_replicas_in_sync
    passes = math.ceil(recipe.batch_tokens / replicas / micro_batch_tokens(recipe))
    batches = Batches(
        shards,
        recipe.batch_tokens,
        seed=recipe.seed,
        parts=replicas * passes,
        worker=(cluster.worker, cluster.workers),
    )
    precision, steps = choose_precision(recipe.precision), total_steps(recipe, batches)
    keras.utils.set_random_seed(recipe.seed)
    with strategy.scope():
        model = preparation.build_model(settings, vocabulary, parent, precision)
        optimizer = settings.optimizer(model, steps)
    notice(
        f"{model.count_params():,} parameters; {steps:,} updates, {len(batches):,} an epoch; "
        f"{precision}{f'; {replicas} replicas' * (replicas > 1)}. "
        f"{describe_devices()} The first update compiles the step."
    )
    trainer = Trainer(
        model,
        optimizer,
        strategy,
        passes=passes,
        label_smoothing=recipe.label_smoothing,
        consistency_weight=recipe.consistency_weight,
        sampler=_sampler(recipe, model, shards, replicas * passes),
        short_rows=max(shard.row_length for shard in shards.shards) <= CHUNK_SIZE,
    )
    return trainer, batches


def _sampler(
    recipe: Recipe, model: TranslationModel, shards: Shards, parts: int
) -> SoftmaxSampler | None:
    total, counts = model.target_vocabulary_size or model.vocabulary_size, shards.target_counts
    if recipe.softmax_size is None or recipe.softmax_size >= total:
        return None
    counts = np.pad(counts, (0, total - len(counts)))  # an imported model may have spare ids
    return SoftmaxSampler(counts, recipe.softmax_size, recipe.batch_tokens / parts)


def _restore(folder: RunFolder | None, trainer: Trainer, cluster: Cluster) -> Progress:
    progress = (
        folder.checkpoints.restore(trainer.model, trainer.optimizer) if folder else Progress()
    )
    if cluster.workers > 1:
        own = cluster.strategy.run(lambda: tf.constant([progress.step]))
        steps = set(cluster.strategy.gather(own, axis=0).numpy().tolist())
        if len(steps) > 1:
            raise InputError(
                f"The workers see different checkpoints, at updates {sorted(steps)}. Put the run "
                "folder on storage that they share."
            )
    if progress.step:
        notice(f"Continuing from update {progress.step:,}.")
    return progress


def _export(folder: RunFolder, progress: Progress) -> None:
    run, name = folder.load_checkpoints(progress)
    folder.write_model(run.model)
    path = saved_model.add_version(run, folder.saved_models)
    folder.update_config(exported_step=progress.step)
    notice(f"Exported {name}, to {path}")
