"""GPT-2 (Radford et al. 2019)."""

from typing import Any

import numpy as np

from keras_transformer.models import LanguageModel
from keras_transformer.pretrained import family
from keras_transformer.pretrained.checkpoint import Checkpoint
from keras_transformer.tokenizers.tokenizer import Tokenizer

TASK = "generate"

_NORMS = {"ln_1": "self_attention_residual.norm", "ln_2": "feed_forward_residual.norm"}


def build(checkpoint: Checkpoint, tokenizer: Tokenizer) -> LanguageModel:
    config = checkpoint.config
    checkpoint.require(
        scale_attn_weights=True, scale_attn_by_inverse_layer_idx=False, add_cross_attention=False
    )
    return LanguageModel(
        config["vocab_size"],
        num_layers=config["n_layer"],
        hidden_dim=config["n_embd"],
        num_heads=config["n_head"],
        intermediate_dim=config.get("n_inner") or 4 * config["n_embd"],
        dropout=config.get("resid_pdrop", 0.1),
        attention_dropout=config.get("attn_pdrop", 0.1),
        activation=checkpoint.choose("activation_function", "gelu_new", family.ACTIVATIONS),
        normalize_first=True,
        layer_norm_epsilon=config.get("layer_norm_epsilon", 1e-5),
        positions="learned",
        learned_length=config["n_positions"],
        scale=False,
        tie_output=config.get("tie_word_embeddings", True),
        **family.special_ids(tokenizer),
    )


def weights(checkpoint: Checkpoint, model: Any) -> family.Values:
    checkpoint.rename(r"^transformer\.", "")
    checkpoint.discard("h.*.attn.bias", "h.*.attn.masked_bias")  # the causal mask
    yield from family.embeddings_and_output(checkpoint, "wte.weight", model)
    yield model.decoder.positions.embeddings, checkpoint.take("wpe.weight")
    yield from family.by_table(checkpoint, "", model.decoder, {"ln_f": "norm"})
    for index, block in enumerate(model.decoder.blocks):
        yield from family.by_table(checkpoint, f"h.{index}.", block, _NORMS)
        attention, network = block.self_attention, block.feed_forward
        projections = {
            "attn.c_attn": [attention.query_dense, attention.key_dense, attention.value_dense],
            "attn.c_proj": [attention.output_dense],
            "mlp.c_fc": [network.expand],
            "mlp.c_proj": [network.contract],
        }
        for name, layers in projections.items():  # these kernels are (inputs, outputs) already
            for place, part in enumerate(("weight", "bias")):
                values = np.array_split(
                    checkpoint.take(f"h.{index}.{name}.{part}"), len(layers), -1
                )
                yield from zip((layer.weights[place] for layer in layers), values, strict=True)
