"""What a run tells its user: a line an epoch, `history.csv`, and TensorBoard's logs."""

import csv
import re
from pathlib import Path
from typing import Any

import tensorflow as tf

from keras_transformer import runs
from keras_transformer.files import atomic_file
from keras_transformer.progress import notice
from keras_transformer.training.validation import Sample


class Records:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._writer = tf.summary.create_file_writer(str(folder / runs.LOGS))

    def step(self, step: int, **scalars: float) -> None:
        with self._writer.as_default(step):
            for name, value in scalars.items():
                tf.summary.scalar(f"step/{name}", value)

    def epoch(self, row: dict[str, Any], samples: list[Sample]) -> None:
        notice(
            f"Epoch {row['epoch']}: loss {row['loss']:.3f}, "
            f"{row['target_tokens'] / row['seconds']:,.0f} target tokens/s; "
            f"validation perplexity {row['val_perplexity']:.2f}, BLEU {row['val_bleu']:.1f}\n"
            f"  {samples[0][0]!r:.200} -> {samples[0][1]!r:.200}"
        )
        with self._writer.as_default(row["step"]):
            for name in row.keys() - {"epoch", "step"}:
                tf.summary.scalar(f"epoch/{name}", row[name])
            tf.summary.text("samples", "\n\n---\n\n".join(map(_as_code_block, samples)))
        self._writer.flush()

    def history(self, rows: list[dict[str, Any]]) -> None:
        if not rows:
            return
        with atomic_file(self._folder / runs.HISTORY) as draft, draft.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)

    def close(self) -> None:
        self._writer.close()


def _as_code_block(sample: Sample) -> str:
    """TensorBoard renders Markdown, but leaves indented lines as they are."""
    return "\n".join("    " + re.sub(r"\s", " ", text) for text in sample)
