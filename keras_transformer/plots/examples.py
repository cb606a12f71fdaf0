"""From a batch of attention weights and ids to one example, labelled with its pieces."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure

from keras_transformer.plots.attention import AttentionMap, as_array, plot_attention

if TYPE_CHECKING:
    from keras_transformer.tokenizers.tokenizer import Tokenizer


def plot_example(
    scores: Any,
    tokenizer: "Tokenizer",
    query_ids: Any,
    key_ids: Any = None,
    *,
    index: int = 0,
    key_tokenizer: "Tokenizer | None" = None,
    title: str = "",
) -> Figure:
    """Heat maps of one example of a batch, with its pieces as labels and no padding.

    Args:
        scores: `(B, H, T, S)`, as each value of `attention_scores`; or a list of those, for layers.
        query_ids: The `(B, T)` ids that attend: in a decoder, the targets.
        key_ids: For cross-attention, the `(B, S)` ids that they attend to.
        index: The example's place in the batch.
        key_tokenizer: For `key_ids`, if they have a vocabulary of their own.
    """
    layers = as_array(scores)
    layers = layers[None] if layers.ndim == 4 else layers
    queries, keys = as_array(query_ids), as_array(query_ids if key_ids is None else key_ids)
    if layers.ndim != 5 or (queries.shape, keys.shape) != (layers.shape[1:4:2], layers.shape[1::3]):
        raise ValueError(
            f"Scores of shape (B, H, T, S) need `query_ids` (B, T) and `key_ids` (B, S), but the "
            f"three have shapes {layers.shape[1:]}, {queries.shape} and {keys.shape}."
        )
    if not -len(queries) <= index < len(queries):
        raise ValueError(f"`index` is {index}, but the batch has {len(queries)} examples.")
    sides = (tokenizer, queries[index]), (key_tokenizer or tokenizer, keys[index])
    return plot_attention(*labelled(layers[:, index], *sides), title=title)


def labelled(
    weights: np.ndarray, queries: tuple["Tokenizer", Any], keys: tuple["Tokenizer", Any]
) -> AttentionMap:
    """Of weights `(..., T, S)`, a label's row is its pieces' mean, and its column is their sum."""
    (row_labels, rows), (column_labels, columns) = _labels(*queries), _labels(*keys)
    merged = rows / rows.sum(1, keepdims=True) @ weights @ columns.T
    return AttentionMap(merged, row_labels, column_labels)


def _labels(tokenizer: "Tokenizer", ids: Any) -> tuple[list[str], np.ndarray]:
    """Labels, and which ids each covers: one piece, or the byte pieces of one character."""
    spellings = dict(enumerate(tokenizer.piece_bytes()))
    spellings |= {tokenizer.start_id: b" <s>", tokenizer.end_id: b" </s>"}
    real = np.not_equal(ids, tokenizer.pad_id)
    if tokenizer.start_id == tokenizer.pad_id:  # as in T5: the last leading pad is the start
        real[max(real.argmax() - 1, 0)] = True
    groups: list[bytes] = []
    owners = np.full(len(ids), -1)
    for place in np.flatnonzero(real):
        spelling = spellings.get(int(ids[place])) or b" <unk>"
        if groups and (0x80 <= spelling[0] < 0xC0 or groups[-1] == b" "):
            groups[-1] += spelling
        else:
            groups.append(spelling)
        owners[place] = len(groups) - 1
    texts = [group.decode(errors="replace").replace("\n", "↵") for group in groups]
    labels = [text[1:] if text[0] == " " else f"·{text}" for text in texts]  # "·" continues a word
    return labels, np.equal.outer(range(len(groups)), owners).astype(float)
