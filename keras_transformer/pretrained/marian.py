"""Marian, the architecture of the OPUS-MT models (Tiedemann and Thottingal 2020).

Marian's positions have all their sines before all their cosines, and the paper's alternate. Nothing
else depends on the order of the channels, so every weight's channels are put in the paper's order.
"""

import re
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

import numpy as np
import sentencepiece
from google.protobuf.message import DecodeError
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from keras_transformer.errors import InputError
from keras_transformer.layers.positions import sinusoids
from keras_transformer.models import Transformer
from keras_transformer.pretrained.checkpoint import Checkpoint
from keras_transformer.pretrained.family import ACTIVATIONS
from keras_transformer.support.common import RULED_OUT
from keras_transformer.tokenizers.metadata import Metadata
from keras_transformer.tokenizers.sentencepiece_model import set_rules
from keras_transformer.tokenizers.tokenizer import Tokenizer

TASK = "translate"

_ATTENTIONS = {"self_attn": "self_attention", "encoder_attn": "cross_attention"}
_READERS = {"q_proj": "query_dense", "k_proj": "key_dense", "v_proj": "value_dense"}
_Piece = ModelProto.SentencePiece
_HEAD, _BIAS = "lm_head.weight", "final_logits_bias"
REQUIRED_TENSORS = (_BIAS,)  # a tf_model.h5 from before September 2022 lacks it

# What OPUS-MT-train rewrote before SentencePiece saw a text, and that NFKC leaves alone.
_PUNCTUATION = dict(zip("’“”《》「」、∶━〈〉【】", '\'"""""",:-<>[]', strict=True)) | {"。": ". "}


def tokenizer(checkpoint: Checkpoint) -> Tokenizer:
    source, target = (_renumbered(checkpoint, name) for name in ("source.spm", "target.spm"))
    _read_punctuation_as_in_training(source)
    metadata = Metadata(prose=True)  # whatever the prefix, since Marian has no other task
    of_targets = Tokenizer(target.SerializeToString())
    return Tokenizer(source.SerializeToString(), metadata=metadata, target=of_targets)


def _read_punctuation_as_in_training(model: ModelProto) -> None:
    """Add normalisation rules for the marks that it has no piece of its own for."""
    own = {c for piece in model.pieces if piece.score for c in piece.piece}
    if added := {mark: plain for mark, plain in _PUNCTUATION.items() if mark not in own}:
        spec, normalizer = model.normalizer_spec, sentencepiece.SentencePieceNormalizer
        rules = normalizer(normalizer_spec=spec).Decompile() if spec.precompiled_charsmap else []
        set_rules(model, dict(rules) | added)


def _renumbered(checkpoint: Checkpoint, name: str) -> ModelProto:
    """A SentencePiece model rebuilt so that its ids are those of `vocab.json`."""
    ids, config = checkpoint.json("vocab.json"), checkpoint.config
    try:
        model = ModelProto.FromString(checkpoint.file(name).read_bytes())
    except DecodeError as error:
        raise InputError(f"{checkpoint.file(name)} is not a SentencePiece model.") from error
    own = {piece.piece: piece for piece in model.pieces}
    texts = {index: text for text, index in ids.items()}
    pieces = []
    for index in range(max(texts) + 1):
        text = texts.get(index, f"<unused_{index}>")
        if index in (config["pad_token_id"], config["eos_token_id"]):
            pieces.append(_Piece(piece=text, type=_Piece.CONTROL))
        elif re.fullmatch(">>.+<<", text):  # one id for the target language and the space before it
            pieces.append(_Piece(piece=f"▁{text}", type=_Piece.USER_DEFINED))
        elif text in own:
            pieces.append(own[text])
        else:  # the other language's; Marian produces one only for a character unknown to this side
            kind = _Piece.NORMAL if len(text) == 1 else _Piece.UNUSED
            pieces.append(_Piece(piece=text, type=kind))
    renumbered = ModelProto(
        pieces=pieces, trainer_spec=model.trainer_spec, normalizer_spec=model.normalizer_spec
    )
    renumbered.trainer_spec.pad_piece = texts[config["pad_token_id"]]
    renumbered.trainer_spec.eos_piece = texts[config["eos_token_id"]]
    renumbered.trainer_spec.bos_piece = texts[config["decoder_start_token_id"]]
    return renumbered


def build(checkpoint: Checkpoint, tokenizer: Tokenizer) -> Transformer:
    config = checkpoint.config
    checkpoint.require(
        share_encoder_decoder_embeddings=True,
        normalize_before=False,
        decoder_attention_heads=config["encoder_attention_heads"],
        decoder_ffn_dim=config["encoder_ffn_dim"],
    )
    activation = config.get("activation_function", "gelu")
    return Transformer(
        config["vocab_size"],
        num_layers=config["encoder_layers"],
        num_decoder_layers=config["decoder_layers"],
        hidden_dim=config["d_model"],
        num_heads=config["encoder_attention_heads"],
        intermediate_dim=config["encoder_ffn_dim"],
        dropout=config.get("dropout", 0.1),
        activation=ACTIVATIONS.get(activation, activation),
        tie_output=bool(config.get("tie_word_embeddings", True) and config.get("scale_embedding")),
        output_bias=True,
        pad_id=config["pad_token_id"],
        start_id=config["decoder_start_token_id"],
        end_id=config["eos_token_id"],
    )


def weights(checkpoint: Checkpoint, model: Transformer) -> Iterator[tuple[Any, np.ndarray]]:
    """A value for each of the model's weights."""
    config, width = checkpoint.config, checkpoint.config["d_model"]
    order = np.arange(width) // 2 + np.arange(width) % 2 * ((width + 1) // 2)
    names = [
        f"model.{x}.weight" for x in ("shared", "encoder.embed_tokens", "decoder.embed_tokens")
    ]
    is_tied = config.get("tie_word_embeddings", True)
    if is_tied and any(name in checkpoint for name in names):
        checkpoint.discard(_HEAD)  # some published ones are stale
    shared = checkpoint.take_tied(*names, *[_HEAD] * is_tied)[:, order]
    scale = 1 if config.get("scale_embedding") else width**-0.5
    yield model.embedding.embeddings, shared * scale
    if not model.tie_output:
        output = shared if is_tied else checkpoint.take(_HEAD)[:, order]
        yield model.output_embedding.embeddings, output

    # Marian has no pad id. The converter adds one as a row of zeros, for the decoder to start from,
    # and its logit of 0 would take probability from every real piece.
    bias = checkpoint.take(_BIAS)[0]
    yield model.logit_bias, np.where(np.arange(len(bias)) == model.pad_id, RULED_OUT, bias)
    for side in ("encoder", "decoder"):
        if (name := f"model.{side}.embed_positions.weight") in checkpoint:
            stored = checkpoint.take(name)[:, order]
            if not np.allclose(stored, sinusoids(np.arange(len(stored)), width), atol=1e-2):
                raise InputError(f"In {checkpoint.name}, {name} does not hold Marian's sinusoids.")
        for index, block in enumerate(getattr(model, side).blocks):
            yield from _block(checkpoint, f"model.{side}.layers.{index}", block, order)


def _block(
    checkpoint: Checkpoint, path: str, block: Any, order: np.ndarray
) -> Iterator[tuple[Any, np.ndarray]]:
    # By what each does with the channels between blocks: read them, write them, or normalise them.
    readers, writers = {"fc1": "feed_forward.expand"}, {"fc2": "feed_forward.contract"}
    norms = {"final_layer_norm": "feed_forward_residual.norm"}
    for theirs, ours in _ATTENTIONS.items():
        if getattr(block, ours) is not None:
            readers |= {f"{theirs}.{name}": f"{ours}.{dense}" for name, dense in _READERS.items()}
            writers[f"{theirs}.out_proj"] = f"{ours}.output_dense"
            norms[f"{theirs}_layer_norm"] = f"{ours}_residual.norm"
    for theirs, ours in (readers | writers | norms).items():
        weight, bias = (checkpoint.take(f"{path}.{theirs}.{part}") for part in ("weight", "bias"))
        values = (weight.T[order], bias) if theirs in readers else (weight[order].T, bias[order])
        yield from zip(attrgetter(ours)(block).weights, values, strict=True)
