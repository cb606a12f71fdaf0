"""What a language model learns from: plain texts, prompts with their answers, or chats."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from keras_transformer.data.shards import Batch, Example, Pair, Shards, each_pair
from keras_transformer.errors import InputError
from keras_transformer.tokenizers.published.chat import Messages, check_messages

NOT_COUNTED = -100  # a label that no loss or metric counts
_AT_ONCE = 1000


class TextShards(Shards):
    """Plain texts. A row has three sides: the model's inputs, their labels, and their positions."""

    def padding(self, rows: int, length: int) -> np.ndarray:
        pad_id = self.tokenizers[1].pad_id
        return np.full((rows, 3, length), [[pad_id], [pad_id], [-1]], np.int32)

    def batch(self, rows: np.ndarray) -> Batch:
        ids, labels, positions = rows.swapaxes(0, 1)
        segments = ((positions == 0).cumsum(axis=1) * (positions >= 0)).astype(np.int32)
        packed = {"packed_ids": ids, "segments": segments, "positions": np.maximum(positions, 0)}
        return packed if self.packed else ids, labels

    def _examples(self, texts: Iterable[Any]) -> Iterator[Example]:
        tokenizer = self.tokenizers[1]
        for text in self._bare(texts):
            ids = np.concatenate([tokenizer.prompt_ids, text, tokenizer.end_ids[:1]])
            for start in range(0, len(ids) - 1, self.max_length):
                yield _example(ids[start : start + self.max_length + 1], True)

    def _bare(self, texts: Iterable[str], source: bool = False) -> Iterator[np.ndarray]:
        """Each text's ids, without special ones."""
        tokenizer = self.tokenizers[1]
        template = tokenizer.pieces.template
        after = len(template.single) - len(template.before) - 1
        for ids in tokenizer.encode_lazily(texts, source):
            yield ids[len(template.before) : len(ids) - after]


class AnswerShards(TextShards):
    """`(prompt, answer)` strings. Only the answer and its end id count."""

    def _examples(self, pairs: Iterable[Any]) -> Iterator[Example]:
        tokenizer, (first, second) = self.tokenizers[1], itertools.tee(pairs)
        prompts = self._bare((prompt for prompt, _ in first), source=True)
        for prompt, answer in zip(prompts, self._bare(x for _, x in second), strict=True):
            ids = np.concatenate([tokenizer.prompt_ids, prompt, answer, tokenizer.end_ids[:1]])
            if not (start := len(tokenizer.prompt_ids) + len(prompt)):
                raise InputError("This tokenizer has no start id, so a prompt must not be empty.")
            yield _example(ids, np.arange(len(ids)) >= start)


class ChatShards(TextShards):
    """`(anything, messages)`. Only what the assistant says counts, up to and with its end id."""

    def _examples(self, chats: Iterable[Any]) -> Iterator[Example]:
        tokenizer, remaining = self.tokenizers[1], (messages for _, messages in chats)
        while chunk := list(itertools.islice(remaining, _AT_ONCE)):
            turns = [_answers_in(messages) for messages in chunk]
            cuts = [
                messages[:end]
                for messages, own in zip(chunk, turns, strict=True)
                for end in (own[-1] + 1, *own)
            ]
            encoded = map(np.array, tokenizer.chat_template.encode(cuts))
            for own in turns:
                whole, *prompts = itertools.islice(encoded, len(own) + 1)
                counted = np.zeros(len(whole), bool)
                for prompt in prompts:
                    start = _shared_length(prompt, whole)
                    ends = np.flatnonzero(np.isin(whole[start:], tokenizer.end_ids))
                    counted[start : start + ends[0] + 1 if ends.size else None] = True
                last = np.flatnonzero(counted)[-1] + 1
                yield _example(whole[:last], counted[:last])


def _example(ids: np.ndarray, counted: np.ndarray | bool) -> Example:
    """The model reads each id one step after it predicts it."""
    ids = ids.astype(np.int32)
    return ids[:-1], np.where(counted, ids, NOT_COUNTED)[1:], np.arange(len(ids) - 1)


def _answers_in(messages: Messages) -> list[int]:
    roles = [message["role"] for message in messages]
    places = [place for place, role in enumerate(roles) if role == "assistant"]
    if not places or any(place == 0 or roles[place - 1] == "assistant" for place in places):
        raise InputError(
            "A chat to learn from needs an assistant's message, and each must follow someone "
            f"else's. This one has the roles {roles!r:.200}."
        )
    return places


def _shared_length(prompt: np.ndarray, whole: np.ndarray) -> int:
    """A prompt's last pieces, such as a space, may join the answer's first."""
    size = min(len(prompt), len(whole))
    shared = int(np.cumprod(prompt[:size] == whole[:size]).sum())
    if shared < len(prompt) - 2:
        raise InputError(
            "This chat template rewrites earlier turns, so its answers cannot be told."
        )
    return shared


def is_chat(example: Any) -> bool:
    if isinstance(example, Mapping):
        return "messages" in example
    return isinstance(example, Sequence) and any(isinstance(x, Mapping) for x in example[:1])


def each_chat(chats: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    """Each list of messages, after what others say in it, by which it is held out or not."""
    for chat in chats:
        messages: Any = chat.get("messages") if isinstance(chat, Mapping) else chat
        check_messages(messages)
        asked = " ".join(x["content"] for x in messages if x["role"] != "assistant")
        yield asked, list(map(dict, messages))


def each_answer(examples: Iterable[Any]) -> Iterator[Pair]:
    """From pairs, or from dicts with a "prompt" and its "answer" or "completion"."""

    def as_pair(x: Any) -> Any:
        is_named = isinstance(x, Mapping) and "prompt" in x
        return (x["prompt"], x.get("answer", x.get("completion"))) if is_named else x

    return each_pair(map(as_pair, examples))
