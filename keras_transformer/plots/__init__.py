"""Pictures of plain arrays. Each `plot_*` returns a matplotlib figure, and shows nothing."""

from keras_transformer.plots.attention import AttentionMap, attention_page, plot_attention
from keras_transformer.plots.curves import plot_history, plot_positional_encoding, plot_schedule
from keras_transformer.plots.examples import plot_example

__all__ = [
    "AttentionMap",
    "attention_page",
    "plot_attention",
    "plot_example",
    "plot_history",
    "plot_positional_encoding",
    "plot_schedule",
]
