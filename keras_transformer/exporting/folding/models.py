"""The models that a search is given in place of a `Transformer`, or of a user's own."""

from typing import Any

import keras
import tensorflow as tf

from keras_transformer.exporting.folding import kernels as folded
from keras_transformer.exporting.folding.decoder import Step, remember
from keras_transformer.exporting.folding.encoder import Source
from keras_transformer.layers import Encoder
from keras_transformer.models import Transformer
from keras_transformer.models.adapters import Adapter
from keras_transformer.models.adapters.cached import CachedDecoder
from keras_transformer.models.protocol import Live, Nest, OutputWeights, max_positions


def fold(model: Any) -> list[Nest]:
    """The kernels that `with_kernels` takes. They are `[]` for a model with nothing to fold."""
    return [
        (folded.fold(layer), folded.fold_memory(model.decoder))
        if isinstance(layer, Encoder)
        else folded.fold(layer)
        for layer in _foldable(model)
    ]


def other_weights(model: Any) -> list[keras.Variable]:
    """Those that no kernel stands in for."""
    replaced = {id(weight) for layer in _foldable(model) for weight in layer.weights}
    return [weight for weight in model.weights if id(weight) not in replaced]


def with_kernels(model: Any, kernels: list[Nest]) -> Any:
    """A model that gives the same logits as `model`, for a search."""
    if not kernels:
        return model
    return (_FoldedAdapter if isinstance(model, Adapter) else _FoldedTransformer)(model, kernels)


def _foldable(model: Any) -> list[keras.Layer]:
    layers = []
    if type(model) is Transformer:  # a subclass may decode in a way of its own
        layers = [model.decoder]
        if folded.can_fold(model.decoder) and not model.source_dim:
            layers.append(model.encoder)
    elif isinstance(model, Adapter) and isinstance(model.decoder, CachedDecoder):
        layers = list(dict.fromkeys(call.operation for call in model.decoder.with_memory))
    return list(filter(folded.can_fold, layers))


class _Folded:
    def __init__(self, model: Any, kernels: list[Nest]) -> None:
        self.model, self.kernels = model, dict(zip(_foldable(model), kernels, strict=True))
        self.pad_id, self.start_id, self.end_id = model.pad_id, model.start_id, model.end_id
        self.max_positions, self.initial_state = max_positions(model), model.initial_state


class _FoldedTransformer(_Folded):
    def encode(self, source: tf.Tensor) -> Nest:
        if self.model.encoder in self.kernels:
            packed = Source(self.model, source)
            mask, memory = packed.mask, packed.memory(*self.kernels[self.model.encoder])
        else:
            mask, memory = self.model.encode(source)
        return mask, remember(self.model.decoder, memory, mask)

    def decode_live(
        self,
        token_ids: tf.Tensor,
        position: tf.Tensor,
        memory: Nest,
        state: Nest,
        live: Live,
        output_weights: OutputWeights,
    ) -> tuple[tf.Tensor, Nest]:
        decoder, step = self.model.decoder, Step(position, live)
        x = self.model.decoder_embedding().lookup(token_ids)
        x, state = step.through(decoder, self.kernels[decoder], x, state, memory[1])
        kernel, *bias = output_weights
        return tf.nn.bias_add(x @ kernel, *bias) if bias else x @ kernel, state


class _FoldedAdapter(_Folded):
    def encode(self, source: tf.Tensor) -> Nest:
        memory = self.model.encode(source)
        for call, key in self.model.decoder.with_memory.items():
            if call.operation in self.kernels:
                memory[key] = remember(call.operation, *memory[key])
        return memory

    def decode_live(
        self,
        token_ids: tf.Tensor,
        position: tf.Tensor,
        memory: Nest,
        state: Nest,
        live: Live,
        output_weights: OutputWeights = (),
    ) -> tuple[tf.Tensor, Nest]:
        step = Step(position, live)

        def stand_in(layer: keras.Layer) -> Any:
            def decode_step(x: tf.Tensor, cache: Nest, seen: Nest) -> tuple[tf.Tensor, Nest]:
                shape = [-1, 1, x.shape[-1]]
                y, cache = step.through(
                    layer, self.kernels[layer], tf.reshape(x, shape[::2]), cache, seen
                )
                return tf.reshape(y, shape), cache

            return decode_step

        return self.model.decoder.next_logits(
            token_ids[:, None],
            position,
            memory,
            state,
            output_weights,
            sentences=live.beams // tf.shape(live.rows)[1],
            stand_ins={layer: stand_in(layer) for layer in self.kernels},
        )
