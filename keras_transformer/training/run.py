"""`train`: a whole run, from pairs to a SavedModel."""

import errno
import hashlib
import math
import os
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_transformer import runs
from keras_transformer.data.batches import Batches
from keras_transformer.data.shards import Pair, Shards
from keras_transformer.errors import InputError
from keras_transformer.exporting import saved_model
from keras_transformer.exporting.graph import TextGraph
from keras_transformer.models.base import TranslationModel
from keras_transformer.progress import notice
from keras_transformer.runs.settings import Recipe, Settings, resolve
from keras_transformer.training import preparation
from keras_transformer.training.checkpoints import Checkpoints, Progress, latest_progress
from keras_transformer.training.devices import (
    Cluster,
    choose_precision,
    find_cluster,
    micro_batch_tokens,
)
from keras_transformer.training.epochs import Epochs, limits_reached, total_steps
from keras_transformer.training.folder import locked, newer_settings, require_same_run
from keras_transformer.training.optimizers import make_optimizer
from keras_transformer.training.records import Records
from keras_transformer.training.sampling import Sampler
from keras_transformer.training.trainer import Trainer
from keras_transformer.training.validation import Validation


def train(
    pairs: Iterable[Pair],
    out: str | os.PathLike[str],
    *,
    validation_pairs: Iterable[Pair] | None = None,
    preset: str | None = None,
    init_from: str | os.PathLike[str] | None = None,
    settings: dict[str, Any] | None = None,
) -> None:
    """Do what `keras-transformer train` does: train a translator into the run folder `out`.

    Called again, it continues an interrupted run and leaves a finished one alone.

    Args:
        pairs: `(source, target)` strings, read once. `keras_transformer.data` reads files.
        validation_pairs: The same. By default, some of `pairs` are held out.
        preset: The model's shape and recipe; "tiny" by default.
        init_from: A run folder to fine-tune. It gives the shape and the vocabulary.
        settings: Changes to the preset, with the keys of docs/settings.md.
    """
    cluster, folder = find_cluster(), Path(out)  # a cluster must be set up before any tensor
    parent = None if init_from is None else runs.load(Path(init_from))
    changes = newer_settings(folder) | (settings or {})
    chosen = resolve(preset, changes, parent.model if parent else None)
    recipe, is_chief = chosen.recipe, cluster.worker == 0
    with ExitStack() as stack:
        if is_chief:
            stack.enter_context(locked(folder))
        scratch = folder if is_chief else None
        try:
            corpus, held_out, digests = preparation.read_corpus(
                pairs, validation_pairs, recipe, scratch
            )
            digests["parent"] = parent and _digest(parent.model)
            resuming = runs.is_run(folder)
            if resuming:
                require_same_run(folder, chosen, digests)
                if _report_if_finished(folder, recipe):
                    return
                vocabulary = runs.load_vocabulary(folder)
            else:
                vocabulary = preparation.learn_vocabulary(corpus, recipe, parent)

            # This copy validates and is exported. The one that trains may be spread over devices.
            model = preparation.build_model(chosen, vocabulary, parent, "float32")
            graph = TextGraph(model, *vocabulary)
            shards = preparation.tokenize(corpus, vocabulary, model, recipe, scratch)
            trainer, batches = make_trainer(chosen, vocabulary, parent, shards, cluster)
            validation = Validation(graph, held_out, recipe)
            plan = {"settings": chosen.flat(), "total_steps": total_steps(recipe, batches)}
            if is_chief and resuming:
                config = runs.read_config(folder) | plan
                config.pop("exported_step", None)  # the run is unfinished again
                runs.write_config(folder, config)
            elif is_chief:
                runs.create(folder, vocabulary, model=type(model).__name__, **plan, digests=digests)

            checkpoints = Checkpoints(folder / runs.CHECKPOINTS, trainer.model, trainer.optimizer)
            progress = _restore(checkpoints, cluster)
            records = stack.enter_context(closing(Records(folder))) if is_chief else None
            if records:
                records.history(progress.history)
            Epochs(recipe, progress, validation, checkpoints, records).run(trainer, batches)
            if is_chief:
                _export(folder, graph, checkpoints, progress, recipe)
        except (OSError, tf.errors.ResourceExhaustedError) as error:
            if getattr(error, "errno", None) not in (errno.ENOSPC, errno.EDQUOT) and (
                "No space left" not in str(error)
            ):
                raise
            raise InputError(
                f"The disk that holds {folder} is full. The last checkpoint is intact: free some "
                "space, and run the same command again."
            ) from error
        except (tf.errors.UnavailableError, tf.errors.AbortedError) as error:
            raise InputError(
                "Contact with another worker was lost. Start every worker again, to continue from "
                "the last checkpoint."
            ) from error


def make_trainer(
    settings: Settings,
    vocabulary: runs.Vocabulary,
    parent: runs.Run | None,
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
        optimizer = make_optimizer(recipe, model, steps)
    notice(
        f"{model.count_params():,} parameters; {steps:,} updates, {len(batches):,} an epoch; "
        f"{precision}{f'; {replicas} replicas' * (replicas > 1)}. "
        "The first update compiles the step."
    )
    trainer = Trainer(
        model,
        optimizer,
        strategy,
        passes=passes,
        label_smoothing=recipe.label_smoothing,
        consistency_weight=recipe.consistency_weight,
        sampler=_sampler(recipe, model, shards, replicas * passes),
    )
    return trainer, batches


def _sampler(recipe: Recipe, model: TranslationModel, shards: Shards, parts: int) -> Sampler | None:
    total, counts = model.target_vocabulary_size or model.vocabulary_size, shards.target_counts
    if recipe.softmax_size is None or recipe.softmax_size >= total:
        return None
    counts = np.pad(counts, (0, total - len(counts)))  # an imported model may have spare ids
    return Sampler(counts, recipe.softmax_size, recipe.batch_tokens / parts)


def _restore(checkpoints: Checkpoints, cluster: Cluster) -> Progress:
    progress = checkpoints.restore()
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


def _export(
    folder: Path, graph: TextGraph, checkpoints: Checkpoints, progress: Progress, recipe: Recipe
) -> None:
    steps = {"best": [progress.best_step], "last": [progress.step], "average": progress.scheduled}
    graph.model.set_weights(checkpoints.mean_weights(steps[recipe.export]))
    runs.save_model(folder, graph.model)
    path = saved_model.add_version(graph, folder / runs.SAVED_MODELS)
    runs.write_config(folder, runs.read_config(folder) | {"exported_step": progress.step})
    which = {
        "best": f"the best epoch, {progress.best_epoch}",
        "last": "the last epoch",
        "average": f"the average of the last {len(progress.scheduled)} checkpoints",
    }
    notice(f"Exported {which[recipe.export]}, to {path}")


def _report_if_finished(folder: Path, recipe: Recipe) -> bool:
    """Whether the run has nothing left to do under `recipe`. If so, say how it could go on."""
    config = runs.read_config(folder)
    if "exported_step" not in config:
        return False
    progress = latest_progress(folder / runs.CHECKPOINTS)
    if progress is None:  # deleted, perhaps to save space
        stored = Recipe().model_dump() | config["settings"]  # as `require_same_run` reads them
        if any(stored[key] != value for key, value in recipe):
            raise InputError(
                f"{folder} has no checkpoint to continue from. Use it with --init-from."
            )
        notice(f"{folder} has finished training.")
        return True
    limits = limits_reached(progress, recipe)
    if not limits or progress.step != config["exported_step"]:
        return False
    notice(f"{folder} has finished training. To continue it, raise `{'` and `'.join(limits)}`.")
    return True


def _digest(model: keras.Model) -> str:
    digest = hashlib.sha256()
    for weight in model.weights:
        digest.update(weight.numpy().tobytes())
    return digest.hexdigest()
