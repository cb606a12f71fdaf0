"""Learning a SentencePiece model, adding pieces to one, and keeping notes in its file."""

import hashlib
import io
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import sentencepiece
import tensorflow_text
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from keras_transformer.errors import InputError

_TRAINER_LINE_CHARACTERS = 1000  # SentencePiece skips lines of over 4,192 bytes
# The notes stand in the list of what the model was trained on, which SentencePiece never reads.
_NOTES = "keras_transformer:"


def learn(texts: Sequence[str], vocabulary_size: int, lowercase: bool = False) -> bytes:
    """A model of byte-pair pieces, which keeps whatever layout the texts have."""
    # A line break that only ends a text, as a file's lines have, is no layout.
    layout = [mark for mark in "\n\t" if any(mark in text.rstrip() for text in texts)]
    keeps_spaces = "\n" in layout or any(re.match(r"\t|  +\S", text) for text in texts)
    lines = list(_trainer_lines(texts, "".join(layout)))
    lower = _lower_case_letters() if lowercase else {}
    if lowercase:
        table = str.maketrans(lower)
        lines = [line.translate(table) for line in lines]
    if not lines:
        raise InputError("There is no text to learn a vocabulary from.")
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=model,
            model_type="bpe",
            vocab_size=vocabulary_size,
            hard_vocab_limit=False,
            byte_fallback=True,  # so that no character is unknown
            character_coverage=0.9999,
            normalization_rule_name="identity",  # the default rewrites "m²" and "…"
            user_defined_symbols=layout,
            remove_extra_whitespaces=not keeps_spaces,
            pad_id=0,
            unk_id=1,
            bos_id=2,
            eos_id=3,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        needed = re.search(r"required_chars\. \d+ vs (\d+)", str(error))
        raise InputError(
            f"A vocabulary of {vocabulary_size} pieces is too small: the corpus's characters "
            f"and the 256 bytes need {needed[1]}. Raise `vocabulary_size`."
            if needed
            else f"No vocabulary of {vocabulary_size} pieces could be learned: {error}"
        ) from error
    if not lowercase:
        return model.getvalue()
    proto = ModelProto.FromString(model.getvalue())
    set_rules(proto, lower)
    return bytes(proto.SerializeToString())


def _lower_case_letters() -> dict[str, Any]:
    return {letter: letter.lower() for letter in map(chr, range(2**17)) if letter != letter.lower()}


def set_rules(proto: ModelProto, rules: dict[str, str]) -> None:
    """In the model's own file, the rules hold for every program that reads it."""
    compiled = sentencepiece.SentencePieceNormalizer(norm_map=list(rules.items()))
    spec = type(proto.normalizer_spec).FromString(compiled.serialized_normalizer_spec())
    proto.normalizer_spec.precompiled_charsmap = spec.precompiled_charsmap


def ops_of(model: bytes) -> tensorflow_text.SentencepieceTokenizer:
    # TensorFlow's loader gives the vocabularies of one SavedModel one resource for each name.
    name = f"pieces_{hashlib.sha256(model).hexdigest()[:16]}"
    return tensorflow_text.SentencepieceTokenizer(model, name=name)


def missing_characters(model: bytes, texts: Iterable[str]) -> list[str]:
    """The characters of `texts`, as the model normalises them, that it has no piece for."""
    if ModelProto.FromString(model).trainer_spec.byte_fallback:
        return []
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model)
    characters: set[str] = set()
    for text in texts:
        line = " ".join(unicodedata.normalize("NFC", text).replace("\0", " ").splitlines())
        characters.update(pieces.normalize(line.replace("\t", " ")))
    return sorted(c for c in characters if pieces.piece_to_id(c) == pieces.unk_id())


def with_pieces(model: bytes, pieces: Iterable[str], first_id: int) -> bytes:
    """The model with more pieces, from `first_id` on. Ids that are skipped spell nothing."""
    proto, kinds = ModelProto.FromString(model), ModelProto.SentencePiece
    rarest = min(piece.score for piece in proto.pieces)
    for index in range(len(proto.pieces), first_id):
        proto.pieces.add(piece=f"<spare_{index}>", type=kinds.CONTROL)
    for piece in pieces:
        proto.pieces.add(piece=piece, score=rarest, type=kinds.NORMAL)
    proto.trainer_spec.vocab_size = len(proto.pieces)
    return bytes(proto.SerializeToString())


def with_notes(model: bytes, notes: dict[str, Any]) -> bytes:
    if not notes:
        return model
    proto = ModelProto.FromString(model)
    proto.trainer_spec.input.append(_NOTES + json.dumps(notes, ensure_ascii=False))
    return bytes(proto.SerializeToString())


def split_notes(stored: bytes) -> tuple[bytes, dict[str, Any]]:
    """The model and the notes that `with_notes` was given."""
    proto = ModelProto.FromString(stored)
    inputs = proto.trainer_spec.input
    if not (inputs and inputs[-1].startswith(_NOTES)):
        return stored, {}
    notes = json.loads(inputs.pop().removeprefix(_NOTES))
    return bytes(proto.SerializeToString()), dict(notes)


def _trainer_lines(texts: Iterable[str], layout: str) -> Iterator[str]:
    spaces = re.compile(rf"(?:\0|[^\S{layout}])+")
    for text in texts:
        text = spaces.sub(" ", unicodedata.normalize("NFC", text)).strip()
        for start in range(0, len(text), _TRAINER_LINE_CHARACTERS):
            yield text[start : start + _TRAINER_LINE_CHARACTERS]
