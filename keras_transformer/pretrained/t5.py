"""T5 and Flan-T5 (Raffel et al. 2020).

T5 scales neither its embeddings nor its attention scores, and `Transformer` scales both. The
factors are folded into the weights, so the model needs no switch for them.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_transformer.errors import InputError
from keras_transformer.layers.positions import RelativeBias
from keras_transformer.models import Transformer
from keras_transformer.pretrained.checkpoint import Checkpoint
from keras_transformer.pretrained.family import ACTIVATIONS, GATED
from keras_transformer.tokenizers.tokenizer import Tokenizer

TASK = "translate"

_ATTENTION = {"q": "query_dense", "k": "key_dense", "v": "value_dense", "o": "output_dense"}
_SUBLAYERS = {
    "encoder": {"SelfAttention": "self_attention", "DenseReluDense": "feed_forward"},
    "decoder": {
        "SelfAttention": "self_attention",
        "EncDecAttention": "cross_attention",
        "DenseReluDense": "feed_forward",
    },
}
_HEAD = "lm_head.weight"
# The first releases store this, but no implementation reads it.
_UNUSED = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"


def tokenizer(checkpoint: Checkpoint) -> Tokenizer:
    if checkpoint.has_file("spiece.model"):
        return Tokenizer.load(checkpoint.file("spiece.model"))
    return checkpoint.tokenizer()


def build(checkpoint: Checkpoint, tokenizer: Tokenizer) -> Transformer:
    config = checkpoint.config
    checkpoint.require(
        relative_attention_num_buckets=RelativeBias.BUCKETS,
        relative_attention_max_distance=RelativeBias.MAX_DISTANCE,
        decoder_start_token_id=config.get("pad_token_id", 0),
    )
    return Transformer(
        config["vocab_size"],
        num_layers=config["num_layers"],
        num_decoder_layers=config.get("num_decoder_layers"),
        hidden_dim=config["d_model"],
        num_heads=config["num_heads"],
        key_dim=config["d_kv"],
        intermediate_dim=config["d_ff"],
        dropout=config.get("dropout_rate", 0.1),
        activation=_activation(checkpoint),
        normalization="rms",
        normalize_first=True,
        layer_norm_epsilon=config.get("layer_norm_epsilon", 1e-6),
        positions="relative",
        use_bias=False,
        # transformers 5 calls every T5 tied, and keeps the distinction under the first name.
        tie_output=config.get("scale_decoder_outputs", config.get("tie_word_embeddings", True)),
        pad_id=config.get("pad_token_id", 0),
        start_id=config.get("pad_token_id", 0),
        end_id=config.get("eos_token_id", 1),
    )


def _activation(checkpoint: Checkpoint) -> str:
    """As in `transformers`, `feed_forward_proj` only gives the defaults of two other keys."""
    config = checkpoint.config
    kind = config.get("feed_forward_proj", "relu")
    default = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
    name = config.get("dense_act_fn", default)
    is_gated = config.get("is_gated_act", kind.startswith("gated-"))
    supported = {
        theirs: GATED[ours] if is_gated else ours
        for theirs, ours in ACTIVATIONS.items()
        if ours in GATED or not is_gated
    }
    if name not in supported:
        raise InputError(
            f"{checkpoint.name} has the {'gated ' * bool(is_gated)}activation {name!r}, by its "
            f"dense_act_fn or feed_forward_proj. Only these are supported: {', '.join(supported)}."
        )
    return supported[name]


def weights(checkpoint: Checkpoint, model: Transformer) -> Iterator[tuple[Any, np.ndarray]]:
    """A value for each of the model's weights."""
    shared = checkpoint.take_tied(
        "shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"
    )
    yield model.embedding.embeddings, shared * checkpoint.config["d_model"] ** -0.5
    if not model.tie_output:
        only_unscaled = checkpoint.config.get("tie_word_embeddings") and _HEAD not in checkpoint
        yield model.output_embedding.embeddings, shared if only_unscaled else checkpoint.take(_HEAD)
    for side in _SUBLAYERS:
        yield from _stack(checkpoint, side, getattr(model, side))
    checkpoint.discard(_HEAD)  # a tied checkpoint may hold a stale one
    checkpoint.discard(_UNUSED)


def _stack(checkpoint: Checkpoint, side: str, stack: Any) -> Iterator[tuple[Any, np.ndarray]]:
    take = checkpoint.take
    yield stack.norm.gamma, take(f"{side}.final_layer_norm.weight")
    bias = take(f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias.weight")
    yield stack.blocks[0].self_attention.relative_bias.embeddings, bias
    for index, block in enumerate(stack.blocks):
        for number, (theirs, ours) in enumerate(_SUBLAYERS[side].items()):
            path, sublayer = f"{side}.block.{index}.layer.{number}", getattr(block, ours)
            yield getattr(block, f"{ours}_residual").norm.gamma, take(f"{path}.layer_norm.weight")
            if ours != "feed_forward":
                names = _ATTENTION
            elif sublayer.gated is None:
                names = {"wi": "expand", "wo": "contract"}
            else:
                names = {"wi_0": "expand", "wi_1": "gated", "wo": "contract"}
            for name, dense in names.items():
                kernel = take(f"{path}.{theirs}.{name}.weight").T
                yield (
                    getattr(sublayer, dense).kernel,
                    kernel * sublayer.head_dim**0.5 if name == "q" else kernel,
                )
