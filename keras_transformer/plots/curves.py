"""The positional encoding, the learning rate, and a run's curves."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from keras_transformer.plots.fonts import families_for

_BOOKKEEPING = {"epoch", "step", "seconds", "target_tokens"}


def plot_positional_encoding(encoding: ArrayLike) -> Figure:
    """A heat map of `(positions, channels)` values."""
    values = np.asarray(encoding, float)
    figure = Figure(figsize=(7, 3.5), layout="constrained")
    panel, limit = figure.subplots(), np.abs(values).max()
    image = panel.imshow(
        values, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest"
    )
    panel.set(xlabel="channel", ylabel="position", title="Positional encoding")
    figure.colorbar(image)
    return figure


def plot_schedule(rates: ArrayLike) -> Figure:
    """The learning rate at each update, as `schedule(np.arange(updates))` gives it."""
    values = np.asarray(rates, float)
    figure = Figure(figsize=(7, 3), layout="constrained")
    panel = figure.subplots()
    panel.plot(np.arange(1, len(values) + 1), values)
    panel.set(
        xlabel="update", ylabel="learning rate", title="Learning-rate schedule", ylim=(0, None)
    )
    panel.grid(alpha=0.3)
    return figure


def plot_history(
    history: Mapping[str, Sequence[float]], *, validation_freq: int | Sequence[int] | None = None
) -> Figure:
    """A panel for each measure, by epoch, from the columns of `history.csv` or Keras's history.

    Keras does not record which epochs it validated. Give `fit`'s `validation_freq` where the
    lengths of the columns do not tell.
    """
    measures = list(
        dict.fromkeys(name.removeprefix("val_") for name in history if name not in _BOOKKEEPING)
    )
    if not measures:
        raise ValueError("The history holds no loss or metric to plot.")
    epochs = list(history.get("epoch", range(1, max(map(len, history.values())) + 1)))
    figure = Figure(figsize=(3.2 * len(measures), 3), layout="constrained")
    panels = figure.subplots(1, len(measures), squeeze=False)[0]
    for measure, panel in zip(measures, panels, strict=True):
        for name, label, color in (
            (measure, "training", "C0"),
            (f"val_{measure}", "validation", "C1"),
        ):
            if name in history:
                places = _epochs_of(name, len(history[name]), epochs, validation_freq)
                panel.plot(places, history[name], ".-", label=label, color=color)
        panel.set_title(measure.replace("_", " "), parse_math=False, family=families_for(measure))
        panel.set_xlabel("epoch")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        panel.grid(alpha=0.3)
        panel.legend()
    return figure


def _epochs_of(
    name: str, count: int, epochs: list[float], frequency: int | Sequence[int] | None
) -> list[float]:
    """The epochs at which a column's `count` values were measured."""
    if count == len(epochs):
        return epochs
    if isinstance(frequency, Sequence):
        choices = [[epoch for epoch in epochs if epoch in frequency]]
    else:
        steps = [frequency] if frequency else range(2, len(epochs) + 2)
        choices = [[epoch for epoch in epochs if epoch % step == 0] for step in steps]
    fitting = [choice for choice in choices if len(choice) == count]
    if len(fitting) != 1:
        raise ValueError(
            f"`{name}` has {count} values for {len(epochs)} epochs, which does not tell when they "
            "were measured. Pass the `validation_freq` that `fit` was given."
        )
    return fitting[0]
