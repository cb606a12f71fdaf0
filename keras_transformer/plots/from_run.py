"""The arrays to plot, taken from a run or a SavedModel."""

import numpy as np

from keras_transformer import runs
from keras_transformer.errors import InputError
from keras_transformer.exporting import checks
from keras_transformer.generation.beam_search import beam_search
from keras_transformer.plots.attention import AttentionMap
from keras_transformer.plots.examples import labelled

MAX_PIECES = 128


def attention_maps(run: runs.Run, text: str) -> tuple[str, dict[str, AttentionMap]]:
    """The text's translation, and each kind of attention that the model used for it."""
    source_tokenizer, target_tokenizer = run.vocabulary.tokenizers
    model = checks.decodable(run.model, *run.vocabulary[:2])
    checks.require_translator(checks.kind_of(model))
    if not text.strip():
        raise InputError("There is no text to plot.")
    source_ids = source_tokenizer.encode(text)
    limit = min(MAX_PIECES, model.max_source_length or MAX_PIECES)
    if len(source_ids) > limit:
        raise InputError(f"The text has {len(source_ids):,} pieces, but a plot holds {limit}.")
    source_ids += [source_tokenizer.pad_id] * ((source_tokenizer.row_length or 0) - len(source_ids))
    labels = beam_search(model, [source_ids])[0][0].numpy().tolist()
    target_ids = [model.start_id, *labels[:-1]]
    _, weights = model(
        (np.array([source_ids]), np.array([target_ids])), return_attention_scores=True
    )

    source = source_tokenizer, source_ids
    read, written = (target_tokenizer, target_ids), (target_tokenizer, labels)
    sides = {"cross": (written, source), "encoder": (source, source), "decoder": (read, read)}
    maps = {
        kind: labelled(
            np.concatenate(weights[kind])[..., : len(rows[1]), : len(keys[1])], rows, keys
        )
        for kind, (rows, keys) in sides.items()
        if weights.get(kind)
    }
    if not maps:
        raise InputError("This model has no attention to plot.")
    return target_tokenizer.decode(labels), maps


def positional_encoding(run: runs.Run) -> np.ndarray:
    layer = getattr(getattr(run.model, "encoder", None), "positions", None)
    if layer is None:
        raise InputError("This model adds no positional encoding to its embeddings.")
    length = min(100, run.model.max_positions or 100)
    return np.asarray(layer(np.zeros((1, length, run.model.hidden_dim), "float32"))[0])
