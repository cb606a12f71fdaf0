"""What a run writes as it goes: checkpoints, `history.csv`, TensorBoard's logs, a line an epoch."""

from typing import Self

import tensorflow as tf

from keras_transformer.data.shards import Pair
from keras_transformer.runs import RunFolder
from keras_transformer.runs.progress import Progress, Row
from keras_transformer.support.progress import notice
from keras_transformer.training.trainer import Trainer


class Records:
    """The logs hold figures alone: people share them, and a corpus may be private."""

    def __init__(self, folder: RunFolder, progress: Progress) -> None:
        self._folder = folder
        folder.write_history(progress.history)
        self._writer = tf.summary.create_file_writer(str(folder.logs))

    def step(self, step: int, **scalars: float) -> None:
        with self._writer.as_default(step):
            for name, value in scalars.items():
                tf.summary.scalar(f"step/{name}", value)

    def checkpoint(self, progress: Progress, trainer: Trainer) -> None:
        self._folder.checkpoints.save(progress, trainer.model, trainer.optimizer)

    def epoch(self, history: list[Row], example: Pair) -> None:
        self._folder.write_history(history)
        row = history[-1]
        notice(
            f"Epoch {row['epoch']}: loss {row['loss']:.3f}, "
            f"{row['target_tokens'] / row['seconds']:,.0f} target tokens/s; "
            f"validation perplexity {row['val_perplexity']:.2f}, BLEU {row['val_bleu']:.1f}\n"
            f"  {example[0]!r:.200} -> {example[1]!r:.200}"
        )
        with self._writer.as_default(row["step"]):
            for name in row.keys() - {"epoch", "step"}:
                tf.summary.scalar(f"epoch/{name}", row[name])
        self._writer.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.close()
