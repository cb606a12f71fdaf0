"""What a text becomes before it is cut into words. Each step takes parts, and gives parts."""

import base64
from collections.abc import Callable
from typing import Any

import sentencepiece
import tensorflow as tf
import tensorflow_text
from sentencepiece.sentencepiece_model_pb2 import NormalizerSpec

from keras_transformer.errors import InputError
from keras_transformer.support.vectors import (
    following,
    join_by,
    matches,
    places,
    previous,
    running_count,
    total_before,
)
from keras_transformer.tokenizers.parts import WHITE_SPACE, Characters, Parts, any_of, lookup_table

Step = Callable[[Parts], Parts]

_CHINESE = (
    r"\x{3400}-\x{4dbf}\x{4e00}-\x{9fff}\x{f900}-\x{faff}\x{20000}-\x{2a6df}\x{2a700}-\x{2b81f}"
    r"\x{2b920}-\x{2ceaf}\x{2f800}-\x{2fa1f}"
)
_CONTROL = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\p{Cf}\p{Co}\x{fffd}]"
_EXTENDS = (
    r"[\p{M}\x{200c}\x{200d}\x{e33}\x{eb3}\x{ff9e}\x{ff9f}\x{1f3fb}-\x{1f3ff}\x{e0020}-\x{e007f}]"
)
_SHORT_CLUSTER = 5  # bytes


def normalizer_steps(spec: dict[str, Any] | None) -> list[Step]:
    """Those of a `normalizer` in `tokenizer.json`."""
    match spec:
        case None:
            return []
        case {"type": "Sequence"}:
            return [step for each in spec["normalizers"] for step in normalizer_steps(each)]
        case {"type": "BertNormalizer"}:
            return [lambda parts: parts.rewritten(lambda texts: _as_for_bert(texts, spec))]
        case {"type": "Lowercase"}:
            return [lambda parts: parts.rewritten(_lower)]
        case {"type": "NFD"}:
            return [lambda parts: parts.rewritten(_decomposed)]
        case {"type": "StripAccents"}:
            return [_replacing(r"\p{M}", "")]
        case {"type": "NFC"}:
            return [composed]
        case {"type": "Precompiled", "precompiled_charsmap": rules}:
            return [_Precompiled(base64.b64decode(rules))] if rules else []
        case {"type": "Prepend", "prepend": prefix}:
            return [lambda parts: parts.prefixed(prefix)]
        case {"type": "Replace", "pattern": {"String": old}, "content": new} if len(old) == 1:
            return [_replacing(any_of([old]), new)]
        case {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": new}:
            return [lambda parts: _with_runs_of_spaces_as(new, parts)]
        case {"type": "Strip", "strip_left": False, "strip_right": True}:
            return [_stripped_at_the_end]
    raise InputError(f"The normalizer {spec!r:.120} cannot be reproduced in a graph.")


def composed(parts: Parts) -> Parts:
    """In Unicode's form NFC."""
    characters = parts.characters()
    extends = characters.apply(lambda x: matches(x, r"[\p{M}\x{1161}-\x{11ff}]"))
    starts = ~extends | (characters.part != previous(characters.part, -1))
    strings, cluster = characters.apply(tf.identity), running_count(starts) - 1
    before = join_by(strings, cluster, tf.size(places(starts)))
    after = tensorflow_text.normalize_utf8(before, "NFC")
    changed = tf.where(starts, tf.gather(after, cluster), "")
    strings = tf.where(tf.gather(before == after, cluster), strings, changed)
    return parts.replaced(characters, strings)


def _as_for_bert(texts: tf.Tensor, spec: dict[str, Any]) -> tf.Tensor:
    if spec["clean_text"]:
        texts = tf.strings.regex_replace(texts, _CONTROL, "")
        texts = tf.strings.regex_replace(texts, r"[\t\n\r]|[^ \P{Z}]", " ")
    if spec["handle_chinese_chars"]:
        texts = tf.strings.regex_replace(texts, f"[{_CHINESE}]", r" \0 ")
    if spec["lowercase"] if spec["strip_accents"] is None else spec["strip_accents"]:
        texts = tf.strings.regex_replace(_decomposed(texts), r"\p{Mn}", "")
    return _lower(texts) if spec["lowercase"] else texts


def _decomposed(texts: tf.Tensor) -> tf.Tensor:
    return tensorflow_text.normalize_utf8(texts, "NFD")


def _lower(texts: tf.Tensor) -> tf.Tensor:
    """Letter by letter. ICU would give a sigma that ends a word its final form."""
    return tf.strings.lower(tf.strings.regex_replace(texts, "\u03a3", "\u03c3"), "utf-8")


def _replacing(pattern: str, new: str) -> Step:
    literal = new.replace("\\", "\\\\")
    return lambda parts: parts.rewritten(lambda x: tf.strings.regex_replace(x, pattern, literal))


def _with_runs_of_spaces_as(new: str, parts: Parts) -> Parts:
    characters = parts.characters()
    space = characters.codes == ord(" ")
    goes_on = space & following(space, False) & (characters.part == following(characters.part, -1))
    strings = tf.where(previous(goes_on, False), new, characters.apply(tf.identity))
    return parts.replaced(characters, tf.where(goes_on, "", strings))


def _stripped_at_the_end(parts: Parts) -> Parts:
    characters = parts.characters()
    kept = tf.strings.regex_replace(parts.text, f"[{WHITE_SPACE}]+$", "")
    counts, kept = (tf.strings.length(x, unit="UTF8_CHAR") for x in (parts.text, kept))
    ends = tf.gather(tf.cumsum(counts, exclusive=True) + kept, characters.part)
    strings = tf.where(tf.range(tf.size(ends)) < ends, characters.apply(tf.identity), "")
    return parts.replaced(characters, strings)


class _Precompiled(tf.Module):
    """SentencePiece's rules, as the `tokenizers` package applies them, which is not as it does.

    A short grapheme cluster is replaced whole, by the rule for its shortest beginning that has one.
    Any other text is replaced a character at a time.
    """

    def __init__(self, charsmap: bytes) -> None:
        super().__init__()
        spec = NormalizerSpec(precompiled_charsmap=charsmap)
        rules = sentencepiece.SentencePieceNormalizer(normalizer_spec=spec).Decompile()
        usable = {old: new for old, new in rules if len(old.encode()) <= _SHORT_CLUSTER}
        self._none = b"\xff"
        self._rules = lookup_table({k: v.encode() for k, v in usable.items()}, self._none)

    def __call__(self, parts: Parts) -> Parts:
        characters = parts.characters()
        strings = characters.apply(lambda x: self._first_rule([x], x))
        cluster = running_count(self._starts(characters)) - 1
        sizes, counts = (
            tf.math.segment_sum(x, cluster) for x in (characters.sizes(), tf.ones_like(cluster))
        )
        members = places(tf.gather((sizes <= _SHORT_CLUSTER) & (counts > 1), cluster))
        typed = Characters(tf.gather(characters.codes, members), members).apply(tf.identity)
        short, index = tf.unique(tf.gather(cluster, members))
        typed = join_by(typed, index, tf.size(short))
        beginnings = [tf.strings.substr(typed, 0, count, unit="UTF8_CHAR") for count in (1, 2, 3)]
        whole = tf.gather(self._first_rule(beginnings, self._none), index)
        has_rule, whole = whole != self._none, tf.where(whole == self._none, "", whole)
        # Each member gives way to one character, and the last to all that are left.
        size = tf.strings.length(whole, unit="UTF8_CHAR")
        place = tf.minimum(total_before(tf.ones_like(index), index), size)
        count = tf.where(index == following(index, -1), 1, size)
        new = tf.strings.substr(
            whole + " ", place, tf.minimum(count, size - place), unit="UTF8_CHAR"
        )
        new = tf.where(has_rule, new, tf.gather(strings, members))
        return parts.replaced(
            characters, tf.tensor_scatter_nd_update(strings, members[:, None], new)
        )

    def _first_rule(self, keys: list[tf.Tensor], default: tf.Tensor) -> tf.Tensor:
        for key in reversed(keys):
            found = self._rules.lookup(key)
            default = tf.where(found == self._none, default, found)
        return default

    @staticmethod
    def _starts(characters: Characters) -> tf.Tensor:
        """Where each cluster does, as far as that matters for the short ones."""
        codes, part = characters
        extends = characters.apply(lambda x: matches(x, _EXTENDS))
        control = characters.apply(lambda x: matches(x, r"[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]")) & ~extends
        joins = extends & ~previous(control, True)
        joins |= (codes == ord("\n")) & (previous(codes, 0) == ord("\r"))
        return ~joins | (part != previous(part, -1))
