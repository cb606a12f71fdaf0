"""The arrays to plot, taken from a run folder."""

import numpy as np

from keras_transformer import runs
from keras_transformer.decoding.beams import beam_search
from keras_transformer.errors import InputError
from keras_transformer.plots.attention import AttentionMap
from keras_transformer.text.tokenizer import Tokenizer

MAX_PIECES = 128


def attention_maps(run: runs.Run, text: str) -> tuple[str, dict[str, AttentionMap]]:
    """The text's translation, and each kind of attention that the model used for it."""
    model, (source_tokenizer, target_tokenizer) = run.model, run.vocabulary.tokenizers
    if not text.strip():
        raise InputError("There is no text to plot.")
    source_ids = source_tokenizer.encode(text)
    limit = min(MAX_PIECES, model.max_positions or MAX_PIECES)
    if len(source_ids) > limit:
        raise InputError(f"The text has {len(source_ids):,} pieces, but a plot holds {limit}.")
    if getattr(model, "attention", True) is None:
        raise InputError(
            "This model has no attention to plot: it passes one fixed vector to its decoder."
        )
    labels = beam_search(model, [source_ids])[0][0].numpy().tolist()
    target_ids = [model.start_id, *labels[:-1]]
    _, weights = model(
        (np.array([source_ids]), np.array([target_ids])), return_attention_scores=True
    )

    source = _labels(source_tokenizer, source_ids)
    read, written = _labels(target_tokenizer, target_ids), _labels(target_tokenizer, labels)
    sides = {"cross": (written, source), "encoder": (source, source), "decoder": (read, read)}
    maps = {}
    for kind, ((queries, rows), (keys, columns)) in sides.items():
        if kind in weights:  # a label's row is its pieces' mean, and its column is their sum
            merged = rows / rows.sum(1, keepdims=True) @ np.concatenate(weights[kind]) @ columns.T
            maps[kind] = AttentionMap(merged, queries, keys)
    return target_tokenizer.decode(labels), maps


def _labels(tokenizer: Tokenizer, ids: list[int]) -> tuple[list[str], np.ndarray]:
    """Labels, and which ids each covers: one piece, or the byte pieces of one character."""
    spellings = dict(enumerate(tokenizer.piece_bytes()))
    spellings |= {tokenizer.start_id: b" <s>", tokenizer.end_id: b" </s>"}
    groups: list[bytes] = []
    owners = []
    for spelling in (spellings.get(index) or b" <unk>" for index in ids):
        if groups and (0x80 <= spelling[0] < 0xC0 or groups[-1] == b" "):
            groups[-1] += spelling
        else:
            groups.append(spelling)
        owners.append(len(groups) - 1)
    texts = [group.decode(errors="replace") for group in groups]
    labels = [text[1:] if text[0] == " " else f"·{text}" for text in texts]  # "·" continues a word
    return labels, np.equal.outer(range(len(groups)), owners).astype(float)


def positional_encoding(run: runs.Run) -> np.ndarray:
    layer = getattr(getattr(run.model, "encoder", None), "positions", None)
    if layer is None:
        raise InputError("This model adds no positional encoding to its embeddings.")
    length = min(100, run.model.max_positions or 100)
    return np.asarray(layer(np.zeros((1, length, run.model.hidden_dim), "float32"))[0])
