"""The whole way from a text to its ids, as a `tokenizer.json` describes it."""

import dataclasses
import functools
import json
import zlib
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from keras_transformer.errors import InputError
from keras_transformer.support.vectors import count_by, owners, previous, ranges
from keras_transformer.tokenizers.normalizers import Step, normalizer_steps
from keras_transformer.tokenizers.parts import TEXT, WHITE_SPACE, Parts
from keras_transformer.tokenizers.published import subwords
from keras_transformer.tokenizers.published.pre_tokenizers import AddedTokens, pre_tokenizer_steps
from keras_transformer.tokenizers.template import FIRST, SECOND, Template

Spec = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Roles:
    """What a checkpoint says of its tokenizer in its other files."""

    pad_id: int = -1
    end_ids: tuple[int, ...] = ()  # the first is the one that ends a text in training
    chat_template: str | None = None
    tokens: dict[str, str] = dataclasses.field(default_factory=dict)  # for that, as `bos_token`


class PublishedPieces(tf.Module):
    """Added tokens are found, the rest is normalised and cut into words, and those into subwords.

    A text never acts as a special token.
    """

    row_length = None

    def __init__(self, spec: Spec, roles: Roles) -> None:
        super().__init__()
        added = spec.get("added_tokens") or []
        ids = subwords.ids_of(spec["model"]) | {token["content"]: token["id"] for token in added}
        names = [""] * (max(ids.values()) + 1)
        for name, index in ids.items():
            names[index] = name
        special = {token["id"] for token in added if token.get("special")}
        byte_level = any(x["type"] == "ByteLevel" for x in _flat(spec.get("pre_tokenizer")))
        self._model = subwords.model_of(spec["model"], names, special, byte_level)
        self.template, self.subword_mark = _template(spec.get("post_processor")), self._model.mark
        self._steps = _normalizing(spec, [token for token in added if token["id"] not in special])
        cutting = functools.partial(pre_tokenizer_steps, spec.get("pre_tokenizer"))
        self._words = cutting(), cutting(at_start=False)
        trimming = (x for x in _flat(spec.get("post_processor")) if x.get("trim_offsets"))
        self._trims = next((x.get("add_prefix_space", True) for x in trimming), None)

        self.roles, self.size, self.unknown_id = roles, len(names), self._model.unknown_id
        self.pad_id, self.end_id = roles.pad_id, next(iter(roles.end_ids), None)
        self.start_id = next(iter(self.template.before), None)
        if self.template.single == (FIRST, self.end_id) and self.pad_id >= 0:
            self.start_id = self.pad_id  # T5's, as for a SentencePiece model that has no start id
        self.special_tokens = json.dumps([token for token in added if token["id"] in special])
        self.packed = zlib.compress(json.dumps(spec).encode(), 1)  # for files that hold it
        as_typed = {token["id"] for token in added if byte_level}

        def spelling(index: int, name: str) -> bytes:
            if index in special or index == self.unknown_id or not name:
                return b""
            return name.encode() if index in as_typed else self._model.spelling(name)

        self._names, self._spellings = tuple(names), tuple(map(spelling, range(self.size), names))
        self._graph = functools.cache(
            self._trace
        )  # a SavedModel stores no function that is in here
        with tf.init_scope():
            self.adds_space = self._joined(self.split(tf.constant(["a"]))).numpy()[0][:1] == b" "

    def split(self, texts: tf.Tensor, at_start: bool = True) -> tf.RaggedTensor:
        """`at_start` unless these texts follow a special token, as in a chat."""
        return tf.RaggedTensor.from_row_lengths(
            *self._graph(False, at_start)(texts), validate=False
        )

    def locate(self, texts: tf.Tensor) -> tf.RaggedTensor:
        return tf.RaggedTensor.from_row_lengths(*self._graph(True, True)(texts), validate=False)

    def join(self, ids: tf.RaggedTensor) -> tf.Tensor:
        texts = tf.strings.unicode_transcode(self._joined(ids), "UTF-8", "UTF-8")
        return tf.strings.regex_replace(texts, "^ ", "") if self.adds_space else texts

    def names(self) -> list[str]:
        return list(self._names)

    def spellings(self) -> list[bytes]:
        return list(self._spellings)

    def spec(self) -> Spec:
        return dict(json.loads(zlib.decompress(self.packed)))

    @functools.cached_property
    def _table(self) -> tf.Tensor:
        with tf.init_scope():
            return tf.constant(self._spellings)

    def _joined(self, ids: tf.RaggedTensor) -> tf.Tensor:
        pieces = tf.gather(self._table, ids.values)
        return tf.strings.unsorted_segment_join(pieces, ids.value_rowids(), ids.nrows())

    def _trace(self, offsets: bool, at_start: bool) -> Any:
        function = tf.function(lambda x: self._spell(offsets, at_start, x), autograph=False)
        with tf.init_scope():
            return function.get_concrete_function(tf.TensorSpec([None], tf.string))

    def _spell(
        self, offsets: bool, at_start: bool, texts: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """All the ids, or else all their offsets; and how many each text has."""
        parts = Parts.of(texts, offsets)
        for step in (*self._steps, *self._words[not at_start]):
            parts = step(parts)
        is_word = (parts.id == TEXT) & (parts.text != "")
        words, index = tf.unique(tf.where(is_word, parts.text, "a"))  # most are repeats
        found = self._model(words, offsets)

        # An added token takes the place of its part's first subword, and a gap has none.
        counts = tf.where(is_word, tf.gather(found.counts, index), tf.cast(parts.id >= 0, tf.int32))
        chosen = ranges(tf.gather(tf.cumsum(found.counts, exclusive=True), index), counts)
        part = owners(counts)
        added, rows = tf.gather(parts.id, part), tf.gather(parts.row, part)
        values = ids = tf.where(added >= 0, added, tf.gather(found.ids, chosen))
        if found.bytes is not None:
            starts, ends = (tf.gather(x, chosen) for x in found.bytes)
            ends = tf.where(added >= 0, tf.gather(tf.strings.length(parts.text), part), ends)
            if self._trims is not None:  # an added token may have taken the spaces before it
                spaces = tf.strings.regex_replace(parts.text, f"(?s)[^{WHITE_SPACE}].*", "")
                starts += tf.where(added >= 0, tf.gather(tf.strings.length(spaces), part), 0)
                starts = tf.minimum(starts, tf.maximum(ends - 1, 0))
            before = tf.gather(parts.starts(), part)
            values = self._trimmed(parts.offsets(before + starts, before + ends), ids, rows)
        return values, tf.cast(count_by(rows >= 0, rows, tf.size(texts)), tf.int64)

    def _trimmed(self, offsets: tf.Tensor, ids: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        """Without the spaces at a piece's edges, if the post-processor says so."""
        if self._trims is None:
            return offsets
        edges = [
            (len(x) - len(x.lstrip(b" ")), len(x) - len(x.rstrip(b" "))) for x in self._spellings
        ]
        (leading, trailing), (starts, ends) = (
            tf.unstack(x, 2, axis=1) for x in (tf.gather(tf.constant(edges), ids), offsets)
        )
        was_added = ((rows != previous(rows, -1)) | (starts == 0)) & (leading == 1) & self._trims
        starts = tf.minimum(starts + tf.where(was_added, 0, leading), ends)
        ends = tf.where(ends >= trailing, tf.maximum(ends - trailing, starts), ends)
        return tf.stack([starts, ends], axis=1)


def _normalizing(spec: Spec, tokens: list[Spec]) -> list[Step]:
    """An added token is looked for before the normalizer or, as that rewrites it, after."""
    steps = normalizer_steps(spec.get("normalizer"))
    before = [token for token in tokens if not token.get("normalized", True)]
    if after := [token for token in tokens if token.get("normalized", True)]:
        with tf.init_scope():
            parts = Parts.of(tf.constant([token["content"] for token in after]), False)
            contents = functools.reduce(lambda x, step: step(x), steps, parts).text.numpy()
        after = [x | {"content": y.decode()} for x, y in zip(after, contents, strict=True) if y]
    return [
        *map(AddedTokens, filter(None, [before])),
        *steps,
        *map(AddedTokens, filter(None, [after])),
    ]


def _flat(spec: Spec | None) -> Iterator[Spec]:
    """A pre-tokenizer or a post-processor, or each of a sequence of them."""
    if spec and spec["type"] == "Sequence":
        for each in spec.get("pretokenizers") or spec.get("processors") or ():
            yield from _flat(each)
    elif spec:
        yield spec


def _template(post_processor: Spec | None) -> Template:
    template = Template((FIRST,), (FIRST, SECOND))
    for spec in _flat(post_processor):
        match spec:
            case {"type": "ByteLevel"}:
                pass
            case {"type": "BertProcessing", "cls": (_, start), "sep": (_, end)}:
                template = Template((start, FIRST, end), (start, FIRST, end, SECOND, end), 3)
            case {"type": "RobertaProcessing", "cls": (_, start), "sep": (_, end)}:
                template = Template((start, FIRST, end), (start, FIRST, end, end, SECOND, end))
            case {"type": "TemplateProcessing"}:
                single, pair = (list(_items(spec, form)) for form in ("single", "pair"))
                second = next((place for place, (_, kind) in enumerate(pair) if kind), None)
                template = Template(tuple(x for x, _ in single), tuple(x for x, _ in pair), second)
            case _:
                raise InputError(f"The post-processor {spec['type']} cannot be reproduced.")
    return template


def _items(spec: Spec, form: str) -> Iterator[tuple[int, int]]:
    """Each id or text of a template, with its token type."""
    for item in spec[form]:
        if text := item.get("Sequence"):
            yield FIRST if text["id"] == "A" else SECOND, text["type_id"]
        else:
            token = item["SpecialToken"]
            yield from ((x, token["type_id"]) for x in spec["special_tokens"][token["id"]]["ids"])
