"""Export to CTranslate2, an engine that runs Transformers without TensorFlow."""

from pathlib import Path
from typing import Any

import numpy as np
from ctranslate2 import specs

from keras_transformer import runs
from keras_transformer.errors import InputError
from keras_transformer.exporting import checks
from keras_transformer.exporting.signatures import MAX_OUTPUT_IDS
from keras_transformer.layers import MultiHeadAttention
from keras_transformer.layers.feed_forward import GATED_ACTIVATIONS
from keras_transformer.layers.keras_support.parts import is_stock
from keras_transformer.layers.keras_support.signatures import overrides
from keras_transformer.layers.positions import RelativeBias, sinusoids
from keras_transformer.models import Transformer
from keras_transformer.support.files import atomic_folder
from keras_transformer.tokenizers.tokenizer import Tokenizer

_ACTIVATIONS = {
    "relu": specs.Activation.RELU,
    "reglu": specs.Activation.RELU,
    "gelu": specs.Activation.GELU,
    "gelu_tanh": specs.Activation.GELUTanh,
    "geglu": specs.Activation.GELUTanh,
    "silu": specs.Activation.SWISH,
    "swiglu": specs.Activation.SWISH,
}


def export_ctranslate2(run: runs.Run, path: Path, quantization: str | None = None) -> None:
    """Write a CTranslate2 model, and its tokenizers, into the new folder `path`."""
    model, vocabulary = _expressible(run.model), run.vocabulary
    checks.require_translators_tokenizers(checks.decodable(model, *vocabulary[:2]), *vocabulary[:2])
    if any(tokenizer.is_from_keras for tokenizer in vocabulary.tokenizers):
        raise InputError("CTranslate2's export needs SentencePiece, not a TextVectorization.")
    options = {
        "pre_norm": model.normalize_first,
        "activation": _ACTIVATIONS[model.activation],
        "ffn_glu": model.activation in GATED_ACTIVATIONS,
        "rms_norm": model.normalization == "rms",
        "relative_attention_bias": model.positions == "relative",
    }
    depths = len(model.encoder.blocks), len(model.decoder.blocks)
    spec = specs.TransformerSpec.from_config(depths, model.num_heads, **options)
    source_table, target_table = (
        np.array(embedding.matrix()) for embedding in (model.embedding, model.decoder_embedding())
    )
    spec.encoder.embeddings[0].weight, spec.decoder.embeddings.weight = source_table, target_table
    spec.encoder.scale_embeddings = spec.decoder.scale_embeddings = bool(model.scale)
    _copy_stack(spec.encoder, model.encoder, model.hidden_dim)
    _copy_stack(spec.decoder, model.decoder, model.hidden_dim)
    for name, weight in zip(("weight", "bias"), model.output_weights(), strict=False):
        setattr(spec.decoder.projection, name, weight.numpy().T.copy())

    source, target = vocabulary.tokenizers
    pieces = _pieces(target, len(target_table))
    spec.register_source_vocabulary(_pieces(source, len(source_table)))
    spec.register_target_vocabulary(pieces)
    spec.config.add_source_eos = True
    spec.config.bos_token = spec.config.decoder_start_token = pieces[model.start_id]
    spec.config.eos_token = pieces[model.end_id]
    spec.config.unk_token = pieces[target.unknown_id]
    spec.config.layer_norm_epsilon = model.layer_norm_epsilon
    spec.validate()
    spec.optimize(quantization=quantization)
    with atomic_folder(path) as draft:
        spec.save(str(draft))
        vocabulary.save_tokenizers(draft)
        (draft / "task_prefix.txt").write_text(source.task_prefix, encoding="utf-8")


def _expressible(model: Any) -> Transformer:
    if not isinstance(model, Transformer):
        raise InputError(f"CTranslate2 runs Transformers only, not a {type(model).__name__}.")
    options = model.options.attention, model.options.feed_forward, model.options.block
    if any(options) or not is_stock(model) or overrides(model, "call", "decoder_outputs"):
        raise InputError(
            "CTranslate2 cannot run a part or a `call` of your own. Export a SavedModel."
        )
    if any(weight.dtype == "int8" for weight in model.weights):
        raise InputError("This model is quantised. Export it in floats, with --quantization int8.")
    refused = {
        "normalization": model.normalization in ("batch", "group"),
        "positions": model.positions == "rotary",
        "source_dim": model.source_dim is not None,
        "sliding_window": model.sliding_window is not None,
        "num_key_value_heads": model.num_key_value_heads not in (None, model.num_heads),
        "activation": str(model.activation) not in _ACTIVATIONS,
    }
    if found := [f"{name}={getattr(model, name)!r}" for name in refused if refused[name]]:
        raise InputError(
            f"CTranslate2's encoder-decoder cannot express {', '.join(found)}. Export a SavedModel."
        )
    return model


def _copy_stack(spec: Any, stack: Any, width: int) -> None:
    if stack.positions is not None:  # its own sinusoids are not interleaved, so it gets ours
        learned = stack.positions.learned_length
        table = (
            stack.positions.embeddings if learned else sinusoids(np.arange(MAX_OUTPUT_IDS), width)
        )
        spec.position_encodings.encodings = table.numpy()
    if stack.norm is not None:
        _copy_norm(spec.layer_norm, stack.norm)
    for layer, block in zip(spec.layer, stack.blocks, strict=True):
        _copy_attention(layer.self_attention, block.self_attention, block.self_attention_residual)
        if block.cross_attention is not None:
            _copy_attention(layer.attention, block.cross_attention, block.cross_attention_residual)
        _copy_norm(layer.ffn.layer_norm, block.feed_forward_residual.norm)
        _copy_linear(layer.ffn.linear_0, block.feed_forward.expand)
        _copy_linear(layer.ffn.linear_1, block.feed_forward.contract)
        if block.feed_forward.gated is not None:
            _copy_linear(layer.ffn.linear_0_noact, block.feed_forward.gated)


def _copy_attention(spec: Any, attention: MultiHeadAttention, residual: Any) -> None:
    query, key, value = attention.query_dense, attention.key_dense, attention.value_dense
    fused = [[query, key, value]] if len(spec.linear) == 2 else [[query], [key, value]]
    for linear, layers in zip(spec.linear, [*fused, [attention.output_dense]], strict=True):
        _copy_linear(linear, *layers)
    _copy_norm(spec.layer_norm, residual.norm)
    spec.queries_scale = np.float32(attention.head_dim**-0.5)
    if attention.relative_bias is not None:
        spec.relative_attention_bias = attention.relative_bias.embeddings.numpy()
        spec.relative_attention_max_distance = np.int32(RelativeBias.MAX_DISTANCE)


def _copy_linear(spec: Any, *layers: Any) -> None:
    spec.weight = np.concatenate([layer.kernel.numpy().T for layer in layers]).copy(order="C")
    if layers[0].use_bias:
        spec.bias = np.concatenate([layer.bias.numpy() for layer in layers])


def _copy_norm(spec: Any, norm: Any) -> None:
    spec.gamma = norm.gamma.numpy()
    if norm.center:
        spec.beta = norm.beta.numpy()


def _pieces(tokenizer: Tokenizer, size: int) -> list[str]:
    known = tokenizer.piece_names()
    return [*known, *(f"<unused_{index}>" for index in range(len(known), size))]
