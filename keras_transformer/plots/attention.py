"""Attention weights as heat maps, or as a page to explore."""

import json
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any, NamedTuple

import keras
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from keras_transformer.plots.fonts import families_for

_CELL_INCHES = 0.2
_CHARACTER_INCHES = 0.1
_MAX_INCHES = 60


class AttentionMap(NamedTuple):
    weights: ArrayLike  # (queries, keys), (heads, queries, keys) or (layers, heads, queries, keys)
    queries: Sequence[str]  # a label for each row
    keys: Sequence[str]  # and for each column


def plot_attention(
    weights: ArrayLike, queries: Sequence[str], keys: Sequence[str], *, title: str = ""
) -> Figure:
    """Heat maps, with a row of them for each layer and a column for each head.

    The arguments are the fields of `AttentionMap`.

    >>> figure = plot_attention([[0.9, 0.1], [0.2, 0.8]], ["ein", "Hund"], ["a", "dog"])
    >>> [label.get_text() for label in figure.axes[0].get_xticklabels()]
    ['a', 'dog']
    """
    grid = _four_axes(AttentionMap(weights, queries, keys))
    layers, heads = grid.shape[:2]
    cells = np.array([heads * (len(keys) + 1), layers * (len(queries) + 2)])
    labels = np.array([max(map(len, side), default=0) for side in (queries, keys)])
    size = cells * _CELL_INCHES + labels * _CHARACTER_INCHES + (1.6, 0.8)
    shrink = min(1, _MAX_INCHES / size.max())
    figure = Figure(figsize=tuple(size * shrink), layout="constrained")
    panels = figure.subplots(layers, heads, squeeze=False)
    style = {
        "family": families_for("".join([title, *queries, *keys])),
        "parse_math": False,
        "usetex": False,
    }
    for (layer, head), panel in np.ndenumerate(panels):
        image = panel.imshow(grid[layer, head], cmap="Blues", vmin=0, vmax=1)
        rows, columns = queries if head == 0 else [], keys if layer == layers - 1 else []
        panel.set_yticks(range(len(rows)), rows, size=9 * shrink, **style)
        panel.set_xticks(range(len(columns)), columns, size=9 * shrink, rotation=90, **style)
        names = [f"layer {layer + 1}"] * (layers > 1) + [f"head {head + 1}"] * (heads > 1)
        panel.set_title(", ".join(names), size=9 * shrink)
    figure.colorbar(image, ax=panels, label="weight", shrink=0.8 / layers)
    if title:
        figure.suptitle(title, **style)
    return figure


def attention_page(maps: Mapping[str, AttentionMap], texts: Mapping[str, str] | None = None) -> str:
    """One self-contained HTML page, where a reader picks a word, a map, a layer and a head.

    `texts` stand at its top, each by its name. By default they are spelled from the labels of the
    map named "cross", if there is one.
    """
    if texts is None and (cross := maps.get("cross")):
        texts = {"Sentence": _spelled(cross.keys), "Translation": _spelled(cross.queries)}
    data = {
        name: {
            "weights": _four_axes(m).round(3).tolist(),
            "queries": list(m.queries),
            "keys": list(m.keys),
        }
        for name, m in maps.items()
    }
    text = json.dumps({"maps": data, "texts": dict(texts or {})}, separators=(",", ":"))
    template = resources.files(__package__).joinpath("attention.html").read_text("utf-8")
    # With no "<" in it, the data cannot close its script element.
    return template.replace("{{data}}", text.replace("<", "\\u003c"))


def _spelled(labels: Sequence[str]) -> str:
    return " ".join(label for label in labels if label not in ("<s>", "</s>")).replace(" ·", "")


def as_array(values: Any) -> np.ndarray:
    """From a tensor of any backend, or from lists of those."""
    return np.asarray(keras.tree.map_structure(keras.ops.convert_to_numpy, values), float)


def _four_axes(attention: AttentionMap) -> np.ndarray:
    weights, labelled = as_array(attention.weights), (len(attention.queries), len(attention.keys))
    if weights.ndim == 5:  # a model's own list of layers, each with the batch on its first axis
        if weights.shape[1] != 1:
            raise ValueError(
                f"The weights are those of {weights.shape[1]} examples. Take one, as in "
                "`[layer[index] for layer in weights]`, or give them to `plot_example`."
            )
        weights = weights[:, 0]
    if weights.ndim > 4 or weights.shape[-2:] != labelled:
        raise ValueError(
            f"The weights have shape {weights.shape}, but there are {labelled[0]} query labels and "
            f"{labelled[1]} key labels. They must be ([layers,] [heads,] queries, keys)."
        )
    return weights.reshape((1,) * (4 - weights.ndim) + weights.shape)
