"""Llama (Touvron et al. 2023), and the models of its layout, such as SmolLM2."""

from typing import Any

import numpy as np

from keras_transformer.errors import InputError
from keras_transformer.models import LanguageModel
from keras_transformer.pretrained import family
from keras_transformer.pretrained.checkpoint import Checkpoint
from keras_transformer.tokenizers.tokenizer import Tokenizer

TASK = "generate"

_BLOCK = {
    "input_layernorm": "self_attention_residual.norm",
    "self_attn.q_proj": "self_attention.query_dense",
    "self_attn.k_proj": "self_attention.key_dense",
    "self_attn.v_proj": "self_attention.value_dense",
    "self_attn.o_proj": "self_attention.output_dense",
    "post_attention_layernorm": "feed_forward_residual.norm",
    "mlp.gate_proj": "feed_forward.expand",
    "mlp.up_proj": "feed_forward.gated",
    "mlp.down_proj": "feed_forward.contract",
}
_GATED = {k: family.GATED[x] for k, x in family.ACTIVATIONS.items() if x in family.GATED}


def build(checkpoint: Checkpoint, tokenizer: Tokenizer) -> LanguageModel:
    config, use_bias = checkpoint.config, checkpoint.config.get("attention_bias", False)
    checkpoint.require(mlp_bias=use_bias, partial_rotary_factor=1, rope_interleaved=False)
    head_dim = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    base = rope.get("rope_theta") or config.get("rope_theta", 10_000)
    return LanguageModel(
        config["vocab_size"],
        num_layers=config["num_hidden_layers"],
        hidden_dim=config["hidden_size"],
        num_heads=config["num_attention_heads"],
        num_key_value_heads=config.get("num_key_value_heads"),
        key_dim=head_dim,
        intermediate_dim=config["intermediate_size"],
        dropout=0.0,
        attention_dropout=config.get("attention_dropout", 0.0),
        activation=checkpoint.choose("hidden_act", "silu", _GATED),
        normalization="rms",
        normalize_first=True,
        layer_norm_epsilon=config.get("rms_norm_eps", 1e-6),
        positions="rotary",
        rotary_base=base,
        rotary_scaling=_rotary_scaling(checkpoint, rope, base, head_dim),
        use_bias=use_bias,
        scale=False,
        tie_output=config.get("tie_word_embeddings", False),
        **family.special_ids(tokenizer),
    )


def _rotary_scaling(checkpoint: Checkpoint, rope: dict[str, Any], base: float, width: int) -> Any:
    kind = rope.get("rope_type") or rope.get("type", "default")
    if kind not in ("default", "linear", "llama3") or rope.get("partial_rotary_factor", 1) != 1:
        raise InputError(
            f"{checkpoint.name} has rope_scaling={rope!r}; only the types linear and llama3, over "
            "whole heads, are supported."
        )
    if kind != "llama3":
        return rope["factor"] if kind == "linear" else None
    # Rotations that turned often within the first context stay, and those that did not are slowed.
    rates = base ** -(np.arange(0, width, 2) / width)
    turns = rope["original_max_position_embeddings"] * rates / (2 * np.pi)
    kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
    return (1 / (kept + (1 - kept) / rope["factor"])).tolist()


def weights(checkpoint: Checkpoint, model: LanguageModel) -> family.Values:
    checkpoint.rename(r"^model\.", "")
    checkpoint.discard("*rotary_emb.inv_freq")
    yield from family.embeddings_and_output(checkpoint, "embed_tokens.weight", model)
    yield from family.by_table(checkpoint, "", model.decoder, {"norm": "norm"})
    for index, block in enumerate(model.decoder.blocks):
        yield from family.by_table(checkpoint, f"layers.{index}.", block, _BLOCK)
