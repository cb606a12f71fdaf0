"""How far a run has come, and whether that is far enough."""

import dataclasses
from typing import Any

from keras_transformer.runs.settings import Recipe

Row = dict[str, Any]  # an epoch's figures, as in history.csv


@dataclasses.dataclass
class Progress:
    step: int = 0  # updates since the run began
    epoch_step: int = 0  # this and the next three count from the start of the epoch under way
    loss_sum: float = 0.0
    target_tokens: int = 0
    seconds: float = 0.0
    history: list[Row] = dataclasses.field(default_factory=list)
    best_epoch: int = 0
    # The latest checkpoints that were due. Those that an interruption made are not among them,
    # so that it cannot change which ones are averaged.
    scheduled: list[int] = dataclasses.field(default_factory=list)

    @property
    def best_step(self) -> int:
        return int(self.history[self.best_epoch - 1]["step"]) if self.best_epoch else 0

    @property
    def needed(self) -> set[int]:
        """The steps whose checkpoints this one relies on."""
        return {self.step, self.best_step, *self.scheduled}

    def best_first(self, recipe: Recipe) -> list[Row]:
        """Perplexity breaks ties in BLEU, which stays at 0 at first, and at 100 on an easy task."""
        rows = sorted(self.history, key=lambda row: row["val_perplexity"])
        return sorted(rows, key=lambda row: -row["val_bleu"]) if recipe.monitor == "bleu" else rows

    def limits_reached(self, recipe: Recipe) -> list[str]:
        """The settings that end the run here. An epoch under way is finished first."""
        epochs = len(self.history)
        counts = {
            "epochs": (epochs, recipe.epochs),
            "max_steps": (self.step, recipe.max_steps),
            "patience": (epochs - self.best_epoch, recipe.patience),
        }
        reached = [key for key, (count, limit) in counts.items() if limit and count >= limit]
        return [] if self.epoch_step else reached
