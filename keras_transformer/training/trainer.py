"""The model that `fit` runs: one exact update from a batch, however the batch is split up."""

from contextlib import nullcontext
from typing import Any

import keras
import tensorflow as tf

from keras_transformer.data.batches import Batch
from keras_transformer.layers.kernels.attention import whole_matrices
from keras_transformer.models.translation import TranslationModel
from keras_transformer.training.objective import token_losses
from keras_transformer.training.sampled_softmax import SoftmaxSampler

Logs = dict[str, tf.Tensor]


class Trainer(keras.Model):
    """Splits each batch over replicas, and each replica's share over `passes` in turn.

    Keras would weight the parts equally, whatever their token counts. Here each part counts by its
    share of the whole batch's tokens, so the split changes only what is drawn at random.

    Create this outside the strategy's scope, and the model and optimiser inside. Keras then does
    not see the strategy, which avoids its faults with several workers (it averages their inputs
    while building, and cannot reduce scalar logs) and keeps XLA on.

    `short_rows` promises that no row is too long for attention's whole matrix.
    """

    train_function: Any

    def __init__(
        self,
        model: TranslationModel,
        optimizer: keras.Optimizer,
        strategy: tf.distribute.Strategy,
        *,
        passes: int = 1,
        label_smoothing: float = 0.1,
        consistency_weight: float = 0.0,
        sampler: SoftmaxSampler | None = None,
        short_rows: bool = False,
    ) -> None:
        super().__init__(dtype=model.dtype_policy)
        self.model, self.strategy = model, strategy
        self.passes, self.sampler, self.short_rows = passes, sampler, short_rows
        self.label_smoothing, self.consistency_weight = label_smoothing, consistency_weight
        self.built = True
        self.compile(optimizer, auto_scale_loss=False)
        self._gradients = tf.function(self._part_gradients, jit_compile=True, autograph=False)

    def call(self, inputs: Any, training: bool | None = None) -> tf.Tensor:
        """The decoder's outputs, `(tokens, D)`. Keras passes `training` down to the layers."""
        with whole_matrices() if self.short_rows else nullcontext():
            outputs, _ = self.model.decoder_outputs(inputs)
        return tf.reshape(outputs, [-1, outputs.shape[-1]])

    def make_train_function(self, force: bool = False) -> None:
        if self.train_function is not None and not force:
            return
        # XLA cannot compile an all-reduce, so with replicas it compiles the gradients only.
        alone = self.strategy.num_replicas_in_sync == 1
        step = self.train_step if alone else self._step_on_replicas
        update = tf.function(step, jit_compile=alone, autograph=False)
        traces: list[Any] = []

        def train_function(batches: tf.data.Iterator) -> Logs:
            if not traces:  # one trace serves every row length
                traces.append(update.get_concrete_function(batches.element_spec))
            return traces[0](next(batches))

        self.train_function = train_function

    def _step_on_replicas(self, batch: Batch) -> Logs:
        local = len(self.strategy.extended.worker_devices)
        shares = self.strategy.experimental_distribute_values_from_function(
            lambda replica: _part(batch, replica.replica_id_in_sync_group % local, local)
        )
        logs = self.strategy.run(self.train_step, args=(shares,))
        return self.strategy.experimental_local_results(logs)[0]

    def train_step(self, data: Batch) -> Logs:
        """One replica's work. The logs are the whole batch's, and the same on every replica."""
        replicas = tf.distribute.get_replica_context()
        tokens = replicas.all_reduce("sum", self._count(data[1]))

        def add_part(index: tf.Tensor, sums: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
            terms = self._gradients(_part(data, index, self.passes), tokens)
            return index + 1, [total + term for total, term in zip(sums, terms, strict=True)]

        weights = self.model.trainable_weights
        if self.passes == 1:
            loss, *gradients = self._gradients(data, tokens)
        else:
            zeros = [tf.zeros([]), *(tf.zeros(weight.shape) for weight in weights)]
            passes = self.passes
            # Parts of padding alone come last, and would dilute batch norm's moving statistics.
            if replicas.num_replicas_in_sync == 1:  # replicas must draw dropout equally often
                real = tf.reshape(data[1] != self.model.pad_id, [passes, -1])
                passes = tf.math.count_nonzero(tf.reduce_any(real, axis=1), dtype=tf.int32)
            _, (loss, *gradients) = tf.while_loop(
                lambda index, _: index < passes, add_part, (0, zeros), parallel_iterations=1
            )
        self.optimizer.apply(gradients, weights)  # this sums them over the replicas
        return {"loss": replicas.all_reduce("sum", loss), "target_tokens": tokens}

    def _part_gradients(self, part: Batch, batch_tokens: tf.Tensor) -> list[tf.Tensor]:
        """This part's term of the batch's loss, followed by its terms of the gradients."""
        copies = 2 if self.consistency_weight else 1  # each copy meets different dropout
        inputs = tf.nest.map_structure(lambda x: tf.concat([x] * copies, axis=0), part[0])
        labels, groups = tf.reshape(part[1], [-1]), self.sampler.groups if self.sampler else 1
        with tf.GradientTape() as tape:
            outputs = self(inputs, training=True)
            outputs = tf.reshape(outputs, [copies, -1, outputs.shape[-1]])
            terms = [
                self._group_loss(outputs[:, first::groups], labels[first::groups], batch_tokens)
                for first in range(groups)
            ]
            loss, objective = map(tf.add_n, zip(*terms, strict=True))
            objective = self.optimizer.scale_loss(objective)
        variables = [weight.value for weight in self.model.trainable_weights]
        gradients = tape.gradient(objective, variables, unconnected_gradients="zero")
        return [loss, *map(tf.convert_to_tensor, gradients)]

    def _group_loss(
        self, outputs: tf.Tensor, labels: tf.Tensor, batch_tokens: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The batch's loss and objective that fall to `outputs`, `(copies, tokens, D)`."""
        copies, _, width = outputs.shape
        sample = self.sampler(labels) if self.sampler else None
        labels = tf.tile(labels, [copies])
        losses, objectives = token_losses(
            tf.reshape(outputs, [-1, width]),
            self.model.output_layer(),
            labels,
            label_smoothing=self.label_smoothing,
            consistency_weight=self.consistency_weight,
            sample=sample,
        )
        # No `keras.losses.Loss` here: it would divide by the number of replicas as well.
        shares = tf.cast(labels != self.model.pad_id, tf.float32) / (copies * batch_tokens)
        return tf.reduce_sum(shares * losses), tf.reduce_sum(shares * objectives)

    def _count(self, labels: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.cast(labels != self.model.pad_id, tf.float32))

    @property
    def metrics(self) -> list[keras.Metric]:
        """None: reading one is a collective operation, so `Epochs` sums the logs instead."""
        return []


def _part(batch: Batch, index: tf.Tensor | int, count: int) -> Batch:
    def rows(x: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.reshape(x, [count, -1, tf.shape(x)[1]]), index)

    return batch if count == 1 else tf.nest.map_structure(rows, batch)
