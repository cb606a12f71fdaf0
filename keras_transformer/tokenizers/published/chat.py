"""From a conversation to ids, by a checkpoint's chat template. It runs in Jinja's sandbox."""

import datetime
import itertools
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import keras
import tensorflow as tf

from keras_transformer.errors import InputError
from keras_transformer.tokenizers.parts import any_of
from keras_transformer.tokenizers.published.pre_tokenizers import pattern_of
from keras_transformer.tokenizers.published.vocabulary import PublishedPieces

Messages = Sequence[Mapping[str, Any]]
Prompt = list[Any]  # a text and then a special id, in turn, and a last text

_ANY_TEXT = "\U0010fffc"


class Chat:
    """Only the template's own text becomes special ids, and never a message's."""

    def __init__(self, pieces: object) -> None:
        if not (isinstance(pieces, PublishedPieces) and pieces.roles.chat_template):
            raise InputError("This tokenizer has no chat template. A model tuned for chat has one.")
        import jinja2.sandbox

        sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = lambda x, **options: json.dumps(
            x, ensure_ascii=False, **options
        )
        sandbox.globals |= {"raise_exception": _refuse, "strftime_now": _now}
        try:
            self._template = sandbox.from_string(pieces.roles.chat_template)
        except jinja2.TemplateError as error:
            raise InputError(f"The chat template cannot be read: {error}") from error
        tokens, self._pieces = json.loads(pieces.special_tokens), pieces
        self._ids = {token["content"]: token["id"] for token in tokens}
        self._special = re.compile(f"({pattern_of(tokens) or '(?!)'})")

    def encode(self, conversations: Sequence[Messages]) -> list[list[int]]:
        """Each ends where the assistant is to speak, unless the assistant spoke last."""
        prompts = list(map(self._prompt, conversations))
        firsts = self._split([prompt[0] for prompt in prompts], at_start=True)
        later = iter(self._split([text for prompt in prompts for text in prompt[2::2]]))
        return [
            [*first, *itertools.chain.from_iterable([id_, *next(later)] for id_ in prompt[1::2])]
            for first, prompt in zip(firsts, prompts, strict=True)
        ]

    def in_graph(self) -> "OneTurn | None":
        """None if the template does more to a user's text than to trim it."""
        prompt = self._prompt([{"role": "user", "content": _ANY_TEXT}])
        places = [i for i, x in enumerate(prompt) if isinstance(x, str) and _ANY_TEXT in x]
        if len(places) != 1:
            return None
        (place,), probes = places, ["Hi.", " two\n\nlines \n", '"<a>" \\ é']
        ids = [
            self._split([x], at_start=not i)[0] if isinstance(x, str) else [x]
            for i, x in enumerate(prompt)
        ]
        before, after = (list(itertools.chain(*x)) for x in (ids[:place], ids[place + 1 :]))
        lead, _, trail = str(prompt[place]).partition(_ANY_TEXT)
        expected = self.encode([[{"role": "user", "content": text}] for text in probes])
        for trims in (False, True):
            turn = OneTurn(self._pieces, before, (lead, trail), after, trims)
            with tf.init_scope():
                if [before + x + after for x in turn(tf.constant(probes)).to_list()] == expected:
                    return turn
        return None

    def _split(self, texts: Sequence[Any], at_start: bool = False) -> list[list[int]]:
        with tf.init_scope():
            return list(self._pieces.split(tf.constant(texts, tf.string), at_start).to_list())

    def _prompt(self, messages: Messages) -> Prompt:
        check_messages(messages)
        typed, names = json.dumps(list(map(dict, messages)), ensure_ascii=False), list(self._ids)
        mark = next(x for x in map(chr, range(0xF0000, 0x110000)) if x not in typed)

        def hidden(value: Any) -> Any:
            if not (isinstance(value, str) and names):
                return value
            return re.sub(any_of(names), lambda x: f"{mark}{names.index(x[0])}{mark}", value)

        try:
            text = self._template.render(
                messages=keras.tree.map_structure(hidden, json.loads(typed)),
                add_generation_prompt=messages[-1]["role"] != "assistant",
                **self._pieces.roles.tokens,
            )
        except Exception as error:  # a template is a program, and may fail in any way
            raise InputError(f"The chat template refuses these messages: {error}") from error
        return [
            self._ids.get(part, self._ids.get(part.strip(), -1))
            if place % 2
            else re.sub(rf"{mark}(\d+){mark}", lambda x: names[int(x[1])], part)
            for place, part in enumerate(self._special.split(text))
        ]


class OneTurn:
    """A chat of one user's message, in TensorFlow's ops: `before`, the ids of a text, `after`."""

    def __init__(
        self,
        pieces: PublishedPieces,
        before: list[int],
        edges: tuple[str, str],
        after: list[int],
        trims: bool,
    ) -> None:
        self.before, self.after, self.adds_space = before, after, pieces.adds_space
        self._pieces, self._edges, self._trims = pieces, edges, trims

    def __call__(self, texts: tf.Tensor) -> tf.RaggedTensor:
        if self._trims:  # as Python's `strip` does
            spaces = r"[\p{Z}\t-\r\x1c-\x1f\x{85}]+"
            texts = tf.strings.regex_replace(texts, f"^{spaces}|{spaces}$", "")
        return self._pieces.split(self._edges[0] + texts + self._edges[1], not self.before)


def check_messages(messages: Any) -> None:
    are_dicts = isinstance(messages, Sequence) and all(isinstance(x, Mapping) for x in messages)
    keys = "role", "content"
    if not (
        are_dicts and messages and all(isinstance(x.get(k), str) for x in messages for k in keys)
    ):
        raise InputError(
            'A chat is a list of messages such as {"role": "user", "content": "Hello."}, but this '
            f"is {messages!r:.200}."
        )


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


def _now(form: str) -> str:
    return datetime.datetime.now().strftime(form)
