"""The epochs of a run: `fit`, with validation, checkpoints and a clean stop."""

import itertools
import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras

from keras_transformer.data.batches import Batches
from keras_transformer.errors import InputError
from keras_transformer.runs.progress import Progress
from keras_transformer.runs.settings import Recipe
from keras_transformer.support.progress import bar, notice
from keras_transformer.training.records import Records
from keras_transformer.training.trainer import Trainer
from keras_transformer.training.validation import Validation

_LOG_STEPS = 50


def total_steps(recipe: Recipe, batches: Batches) -> int:
    steps = recipe.epochs * len(batches)
    return min(steps, recipe.max_steps or steps)


class Epochs(keras.callbacks.Callback):
    """Trains from `progress` to the recipe's end. Only the chief has `records`, and writes."""

    def __init__(
        self,
        recipe: Recipe,
        progress: Progress,
        validation: Validation,
        records: Records | None,
    ) -> None:
        super().__init__()
        self._recipe, self._progress, self._validation = recipe, progress, validation
        self._records = records
        self._signal: int | None = None

    def run(self, trainer: Trainer, batches: Batches) -> None:
        self.set_model(trainer)
        progress, last_step = self._progress, total_steps(self._recipe, batches)
        self._bar = bar("Training", unit="updates", total=last_step, initial=progress.step)
        with self._bar, self._deferred_signals():
            while not progress.limits_reached(self._recipe):
                epoch, first = len(progress.history), progress.epoch_step
                # An epoch cut short by `max_steps` is not taken up again if the run is extended.
                steps = min(len(batches) - first, last_step - progress.step)
                self._end_of_epoch = progress.step + steps
                if steps > 0:
                    trainer.fit(
                        batches.as_dataset(itertools.repeat(epoch), range(first, first + steps)),
                        initial_epoch=epoch,
                        epochs=epoch + 1,
                        shuffle=False,
                        verbose=0,
                        callbacks=[self],
                    )
                if self._signal:
                    break
                self._finish_epoch(trainer)
            if self._signal and self._records:
                self._records.checkpoint(progress, trainer)
                notice(
                    f"Saved at update {progress.step:,}. Run the same command again to continue."
                )
        if self._signal == signal.SIGINT:
            raise KeyboardInterrupt
        if self._signal:
            raise SystemExit(128 + self._signal)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._started = time.perf_counter()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        progress, loss, tokens = self._progress, float(logs["loss"]), int(logs["target_tokens"])
        self._require_finite(loss, "loss")
        progress.step += 1
        progress.epoch_step += 1
        progress.loss_sum += loss * tokens
        progress.target_tokens += tokens
        progress.seconds += time.perf_counter() - self._started
        self._bar.set_postfix_str(
            f"epoch {len(progress.history) + 1}, loss {loss:.3f}", refresh=False
        )
        self._bar.update()
        if self._records and progress.step % _LOG_STEPS == 0:
            self._records.step(progress.step, loss=loss, learning_rate=self._learning_rate())
        if (
            progress.step % self._recipe.checkpoint_steps == 0
            and progress.step < self._end_of_epoch
        ):
            self._save_as_scheduled()
        self.model.stop_training = self._signal is not None

    def _finish_epoch(self, trainer: Trainer) -> None:
        progress = self._progress
        self._validation.model.set_weights(trainer.model.get_weights())
        scores, example = self._validation()
        self._require_finite(scores["val_loss"], "validation loss")
        row = {
            "epoch": len(progress.history) + 1,
            "seconds": progress.seconds,
            "target_tokens": progress.target_tokens,
            "loss": progress.loss_sum / progress.target_tokens,
            **scores,
            "step": progress.step,
        }
        progress.history.append(row)
        progress.best_epoch = progress.best_first(self._recipe)[0]["epoch"]
        progress.epoch_step = progress.target_tokens = 0
        progress.loss_sum = progress.seconds = 0.0
        self._save_as_scheduled()
        if self._records:
            self._records.epoch(progress.history, example)

    def _save_as_scheduled(self) -> None:
        progress, recipe = self._progress, self._recipe
        keep = recipe.average_checkpoints if recipe.export == "average" else 1
        progress.scheduled = [*progress.scheduled, progress.step][-keep:]
        if self._records:
            self._records.checkpoint(progress, self.model)

    def _learning_rate(self) -> float:
        return float(self.model.optimizer.learning_rate)

    def _require_finite(self, value: float, name: str) -> None:
        if not math.isfinite(value):
            raise InputError(
                f"The {name} stopped being finite ({value}) after {self._progress.step:,} updates, "
                "so nothing was exported. Start a new run with a lower `learning_rate` or more "
                "`warmup_steps`."
            )

    @contextmanager
    def _deferred_signals(self) -> Iterator[None]:
        """Let Ctrl-C and SIGTERM wait for the end of the update. A second one acts at once."""
        on_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()

        def restore() -> None:
            for number, handler in handlers.items():
                signal.signal(number, handler)

        def defer(number: int, frame: Any) -> None:
            self._signal = number
            restore()

        handlers = {number: signal.signal(number, defer) for number in numbers}
        try:
            yield
        finally:
            restore()
