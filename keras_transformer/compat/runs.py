"""Turns what an older format of a run stored into today's, as it is read.

Format 1 kept variables in the order of their creation, had no digests of its tokenizers, and did
not record its preset. Format 2 had no `prose` or `augment`, and took a model for prose unless
something spoke against it. Reading changes no file: a run that goes on writes today's format.
"""

import hashlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_transformer.errors import InputError
from keras_transformer.runs import names
from keras_transformer.runs.checkpoints import Arrays
from keras_transformer.runs.config import FORMAT_VERSION, Config, TrainedConfig
from keras_transformer.runs.settings import MODELS, defaults
from keras_transformer.runs.vocabulary import Vocabulary, tokenizer_digests
from keras_transformer.support.common import RULED_OUT
from keras_transformer.tokenizers.metadata import declared_prose

_RECIPE_KEYS = """epochs max_steps seed vocabulary_size target_vocabulary_size max_length
    batch_tokens micro_batch_tokens optimizer schedule learning_rate warmup_steps weight_decay
    label_smoothing consistency_weight softmax_size precision max_validation_pairs monitor patience
    checkpoint_steps export average_checkpoints"""
_MODEL_KEYS = {
    "Transformer": """num_layers hidden_dim num_heads intermediate_dim num_decoder_layers key_dim
        num_key_value_heads dropout attention_dropout activation normalization normalize_first
        layer_norm_epsilon positions learned_length sliding_window use_bias tie_output
        output_bias""",
    "RecurrentSeq2Seq": "attention hidden_dim embedding_dim dropout",
}
_SEED = "seed_generator_state"


def upgrade_config(stored: dict[str, Any], folder: Path) -> dict[str, Any]:
    if stored["format_version"] == 2:
        new = {"prose": None, "augment": False}
        added = {"settings": new | stored["settings"]} if "settings" in stored else {}
        return stored | added | {"format_version": FORMAT_VERSION}
    if stored["format_version"] != 1:
        return stored
    config = stored | {"format_version": FORMAT_VERSION, "first_format_version": 1}
    config["tokenizers"] = tokenizer_digests(folder)
    if stored.get("model") in _MODEL_KEYS and "settings" in stored:
        known = f"{_RECIPE_KEYS} {_MODEL_KEYS[stored['model']]}".split()
        added = {k: v for k, v in defaults(MODELS[stored["model"]]).items() if k not in known}
        config |= {"preset": None, "settings": added | stored["settings"]}
    return config


def check_tokenizers(config: Config, folder: Path, saved_models: Path) -> None:
    """With no digests to go by, look for each tokenizer in the run's SavedModels, which hold it."""
    if config.first_format_version != 1 or not (graphs := [*saved_models.glob("1/*_model.pb")]):
        return
    graph = graphs[0].read_bytes()
    found = [name for name in config.tokenizers if (folder / name).read_bytes() in graph]
    # A graph that is cut short proves nothing. A whole one ends with the names of its signatures.
    if (others := config.tokenizers.keys() - found) and b"__saved_model_init_op" in graph:
        raise InputError(
            f"{folder / min(others)} is not the tokenizer that this run was exported with. Put the "
            "run's own back. Without it, start again in a new folder."
        )


def upgrade_vocabulary(vocabulary: Vocabulary, config: Config) -> Vocabulary:
    """A run of format 1 stored no decision on prose. One of format 2 has it in its tokenizer."""
    source = vocabulary.tokenizer
    if config.first_format_version != 1 or source.metadata.prose is not None:
        return vocabulary
    return vocabulary.with_metadata(prose=bool(declared_prose(source) or not source.task_prefix))


def splits_by_source(config: Config) -> bool:
    """Format 1 held pairs out whatever their source, and a run goes on with those that it had."""
    return config.first_format_version != 1


def upgrade_model(model: keras.Model, config: Config, vocabulary: Vocabulary) -> keras.Model:
    """The model of a run, however old. The classes' `from_config` has met their own options."""
    is_old_import = config.first_format_version == 1 and not isinstance(config, TrainedConfig)
    if is_old_import and model.output_bias:  # so it is Marian's, whose pad id is no real piece
        bias = model.logit_bias.numpy()
        bias[model.pad_id] = RULED_OUT
        model.logit_bias.assign(bias)
    return model


def upgrade_parent(
    config: TrainedConfig, today: str | None, parent: Callable[[], keras.Model]
) -> TrainedConfig:
    """`config` with `today`, the digest of `parent`, if it has format 1's digest of that model."""
    if config.first_format_version != 1 or config.digests.parent is None:
        return config
    model, digest = parent(), hashlib.sha256()
    weights = names.model_weights(model)
    for name in order_of_creation(type(model).__name__, model.get_config())[0]:
        digest.update(weights[name].numpy().tobytes())
    if digest.hexdigest() != config.digests.parent:
        return config
    return config.replace(digests=config.digests.replace(parent=today))


def upgrade_checkpoint(
    arrays: Arrays, config: TrainedConfig, vocabulary: Callable[[], Vocabulary]
) -> Arrays:
    if "weight/0" not in arrays:
        return arrays
    options = {key: config.settings[key] for key in _MODEL_KEYS[config.model].split()}
    # A run that fine-tunes takes this from its parent, so only the number of arrays tells.
    count = sum(key.startswith("weight/") for key in arrays)
    separate = count > len(order_of_creation(config.model, options)[0])
    weights, seeds = order_of_creation(config.model, options | {"target_vocabulary_size": separate})
    groups = {
        "weight": [f"model/{name}" for name in weights],
        "seed": [f"model/{name}" for name in seeds],
        "optimizer": [f"optimizer/{name}" for name in _optimizer_order(config.settings, weights)],
    }
    named = {
        key: arrays[f"{group}/{index}"]
        for group, keys in groups.items()
        for index, key in enumerate(keys)
    }
    _, target = vocabulary().tokenizers
    options |= {"pad_id": target.pad_id, "start_id": target.start_id, "end_id": target.end_id}
    options["count_padding"] = True
    options["vocabulary_size"] = len(named["model/embedding.embeddings"])
    if separate:
        options["target_vocabulary_size"] = len(named["model/target_embedding.embeddings"])
    return named | {"progress": arrays["progress"], "model_config": np.array(json.dumps(options))}


def order_of_creation(model: str, options: dict[str, Any]) -> tuple[list[str], list[str]]:
    """The names of a model's weights, and of its seeds, in the order that format 1 had them."""
    order = ["logit_bias"] * bool(options.get("output_bias")) + ["embedding.embeddings"]
    order += ["target_embedding.embeddings"] * bool(options.get("target_vocabulary_size"))
    order += _transformer_order(options) if model == "Transformer" else _recurrent_order(options)
    return [n for n in order if not n.endswith(_SEED)], [n for n in order if n.endswith(_SEED)]


def _transformer_order(options: dict[str, Any]) -> Iterator[str]:
    dense = ["kernel", "bias"] if options["use_bias"] else ["kernel"]
    norms = {"rms": ["gamma"], "batch": ["gamma", "beta", "moving_mean", "moving_variance"]}
    norm = [f"norm.{name}" for name in norms.get(options["normalization"], ["gamma", "beta"])]
    dropout = [f"dropout.{_SEED}"] * bool(options["dropout"])
    attention = _paths(["query_dense", "key_dense", "value_dense", "output_dense"], dense)
    attention += [f"dropout.{_SEED}"] * bool(options["attention_dropout"])
    gated = ["gated"] * (options["activation"] in ("reglu", "geglu", "swiglu"))
    sublayers = {
        "self_attention": attention,
        "feed_forward": _paths(["expand", *gated, "contract"], dense),
        "cross_attention": attention,
    }
    positions = {
        "learned": ["positions.embeddings"],
        "relative": ["blocks.0.self_attention.relative_bias.embeddings"],
    }
    decoder_layers = options["num_decoder_layers"] or options["num_layers"]
    for side, depth, count in (
        ("encoder", options["num_layers"], 2),
        ("decoder", decoder_layers, 3),
    ):
        block = []
        for sublayer, parts in list(sublayers.items())[:count]:
            block += _paths([sublayer], parts) + _paths([f"{sublayer}_residual"], norm + dropout)
        stack = positions.get(options["positions"], []) + dropout
        stack += _paths([f"blocks.{index}" for index in range(depth)], block)
        yield from _paths([side], stack + norm * options["normalize_first"])
    yield from ["output_embedding.embeddings"] * (not options["tie_output"])


def _recurrent_order(options: dict[str, Any]) -> Iterator[str]:
    dense, gru = ["kernel", "bias"], ["gates.kernel", "candidate.kernel"]
    additive = ["score_vector", "query_dense.kernel", "key_dense.kernel"]
    attentions = {"bahdanau": additive, "concat": additive, "general": ["key_dense.kernel"]}
    yield from [f"drop.{_SEED}"] * bool(options["dropout"])
    yield from _paths(["source_terms"], dense) + _paths(["forward_gru", "backward_gru"], gru)
    yield from [*_paths(["bridge", "target_terms"], dense), "feed_terms.kernel"]
    yield from _paths(["decoder_gru"], gru)
    yield from _paths(["attention_layer"], attentions.get(options["attention"], []))
    yield from _paths(["combine", "readout"], dense) + _paths(["output_norm"], ["gamma", "beta"])


def _optimizer_order(settings: dict[str, Any], weights: list[str]) -> Iterator[str]:
    if settings["precision"] == "mixed_float16":
        scalars = "iteration", "learning_rate", "step_counter", "dynamic_scale"
        yield from (f"loss_scale/{name}" for name in scalars)
    yield "iteration"
    for name in weights:
        if settings["optimizer"] != "sgd" and ".moving_" not in name:
            yield f"momentum/{name}"
            if settings["optimizer"] == "adam" or not name.endswith("kernel"):
                yield f"velocity/{name}"


def _paths(layers: list[str], parts: list[str]) -> list[str]:
    return [f"{layer}.{part}" for layer in layers for part in parts]
