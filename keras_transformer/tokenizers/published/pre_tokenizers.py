"""Where a text is cut into words, which no subword crosses; and the tokens that were added."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from keras_transformer.errors import InputError
from keras_transformer.support.vectors import matches, previous
from keras_transformer.tokenizers.normalizers import Step
from keras_transformer.tokenizers.parts import (
    GAP,
    PUNCTUATION,
    TEXT,
    WHITE_SPACE,
    Parts,
    any_of,
    lookup_table,
)

_GPT_2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LLAMA_3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# For each pattern, the white space that may leave its run to join the next word.
_JOINING = {_GPT_2: WHITE_SPACE, _LLAMA_3: r"\t\x0b\f\x{85}\p{Z}"}


def pre_tokenizer_steps(spec: dict[str, Any] | None, at_start: bool = True) -> list[Step]:
    """Those of a `pre_tokenizer` in `tokenizer.json`. `at_start` unless a token came before."""
    match spec:
        case None:
            return []
        case {"type": "Sequence", "pretokenizers": all_of_them}:
            return [step for each in all_of_them for step in pre_tokenizer_steps(each, at_start)]
        case {"type": "WhitespaceSplit"}:
            return [lambda parts: _between_spaces(parts, "")]
        case {"type": "BertPreTokenizer"}:
            return [lambda parts: _between_spaces(parts, f"|{PUNCTUATION}")]
        case {"type": "Digits", "individual_digits": each}:
            return [lambda parts: parts.cut(r"\p{N}" if each else r"\p{N}+")]
        case {"type": "ByteLevel", "add_prefix_space": adds}:
            steps: list[Step] = [lambda parts: _starting_with(" ", parts)] * adds
            return steps + [lambda parts: _by_pattern(parts, _GPT_2)] * spec.get("use_regex", True)
        case {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"} if (
            pattern in _JOINING and not spec.get("invert")
        ):
            return [lambda parts: _by_pattern(parts, pattern)]
        case {"type": "Metaspace", "replacement": "▁"}:
            return [lambda parts: _with_marks(parts, spec, at_start)]
    raise InputError(f"The pre-tokenizer {spec!r:.120} cannot be reproduced in a graph.")


def _between_spaces(parts: Parts, also: str) -> Parts:
    parts = parts.cut(f"[{WHITE_SPACE}]+{also}")
    is_gap = matches(parts.text, f"[{WHITE_SPACE}]+") & (parts.id == TEXT)
    return parts._replace(id=tf.where(is_gap, GAP, parts.id))


def _by_pattern(parts: Parts, pattern: str) -> Parts:
    """RE2 cannot look ahead. What that would do, a cut before a run's last space does."""
    last_space = f"([{WHITE_SPACE}])([{_JOINING[pattern]}][^{WHITE_SPACE}])"
    pattern = pattern.replace(r"\s+(?!\S)|", "").replace(r"[^\s", f"[^{WHITE_SPACE}")
    return parts.cut(last_space, rb"\1|\2").cut(pattern.replace(r"\s", f"[{WHITE_SPACE}]"), rb"\0|")


def _starting_with(mark: str, parts: Parts, where: tf.Tensor | bool = True) -> Parts:
    return parts.prefixed(
        mark, where & (tf.strings.substr(parts.text, 0, len(mark.encode())) != mark)
    )


def _with_marks(parts: Parts, spec: dict[str, Any], at_start: bool) -> Parts:
    """As in SentencePiece, a mark stands for a space, and begins each word."""
    scheme = spec.get("prepend_scheme", "always" if spec.get("add_prefix_space", True) else "never")
    parts = parts.rewritten(lambda texts: tf.strings.regex_replace(texts, " ", "▁"))
    if scheme == "always":
        parts = _starting_with("▁", parts)
    elif scheme == "first" and at_start:
        parts = _starting_with("▁", parts, parts.row != previous(parts.row, -1))
    return parts.cut("▁", rb"|\0") if spec.get("split", True) else parts


def pattern_of(tokens: Sequence[dict[str, Any]]) -> str:
    """That finds these added tokens, with the white space that each takes from its sides."""
    if whole_words := [token["content"] for token in tokens if token.get("single_word")]:
        raise InputError(
            f"The added token {whole_words[0]!r} has `single_word`, which a graph lacks."
        )
    space = "[\t-\r \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]*"
    return "|".join(
        space * token.get("lstrip", 0) + any_of([token["content"]]) + space * token.get("rstrip", 0)
        for token in sorted(tokens, key=lambda token: -len(token["content"]))
    )


class AddedTokens(tf.Module):
    """A step that gives each of these tokens its id, wherever it stands."""

    def __init__(self, tokens: Sequence[dict[str, Any]]) -> None:
        super().__init__()
        self._pattern = pattern_of(tokens)
        self._ids = lookup_table({token["content"]: token["id"] for token in tokens}, TEXT)

    def __call__(self, parts: Parts) -> Parts:
        parts = parts.cut(self._pattern)
        bare = tf.strings.regex_replace(parts.text, f"^[{WHITE_SPACE}]+|[{WHITE_SPACE}]+$", "")
        ids = self._ids.lookup(parts.text)
        ids = tf.where(ids == TEXT, self._ids.lookup(bare), ids)
        is_token = matches(parts.text, self._pattern) & (parts.id == TEXT)
        return parts._replace(id=tf.where(is_token, ids, parts.id))
