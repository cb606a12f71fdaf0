"""`make_dataset` for a language model's prompts and chats."""

import numpy as np
import pytest

from keras_transformer import Tokenizer, make_dataset
from keras_transformer.errors import InputError
from tests.tokenizers import published

CHAT = [
    {"role": role, "content": content}
    for role, content in zip(
        ["user", "assistant"] * 2, ["a dog", "hundo", "a cat", "kato"], strict=True
    )
]


@pytest.fixture(scope="module")
def for_chat(tmp_path_factory):
    return Tokenizer.load(published.write_for_chat(tmp_path_factory.mktemp("chat")))


def examples(dataset):
    """Each one's inputs, and those of its labels that count."""
    found = []
    for x, labels in dataset.as_numpy_iterator():
        for ids, segments, own in zip(x["packed_ids"], x["segments"], labels, strict=True):
            for place in (segments == segment for segment in np.unique(segments[segments > 0])):
                counts = own[place] >= 0
                assert np.array_equal(own[place][:-1][counts[:-1]], ids[place][1:][counts[:-1]])
                found.append((ids[place].tolist(), own[place][counts].tolist()))
    return sorted(found)


def test_only_the_assistants_words_and_their_ends_count(for_chat):
    first, second = ([*for_chat.encode(text), 2] for text in ("hundo", "kato"))
    assert examples(make_dataset([CHAT, {"messages": CHAT[:3]}], for_chat)) == [
        (for_chat.chat(CHAT[:1]) + first[:-1], first),
        (for_chat.chat(CHAT[:3]) + second[:-1], first + second),
    ]


@pytest.mark.parametrize(
    "example", [("a dog:", " hundo"), {"prompt": "a dog:", "answer": " hundo"}]
)
def test_only_an_answer_counts(for_chat, example):
    prompt, answer = for_chat.encode(["a dog:", " hundo"])
    assert examples(make_dataset([example], for_chat)) == [(prompt + answer, [*answer, 2])]


def test_with_a_translators_tokenizer_the_task_is_declared(tokenizer):
    prompt, answer = tokenizer.encode(["a dog", "hundo"])
    found = examples(make_dataset([("a dog", "hundo")], tokenizer, task="generate"))
    assert found == [([2, *prompt[:-1], *answer[:-1]], answer)]


def test_chats_are_held_out_by_what_was_asked(for_chat):
    chats = [[CHAT[0] | {"content": str(i % 10)}, CHAT[1]] for i in range(30)]
    training, validation = map(examples, make_dataset(chats, for_chat, validation_split=0.2))
    assert len(validation) == 6 and not any(x in training for x in validation)


def test_a_chat_with_no_answer_is_refused(for_chat):
    with pytest.raises(InputError, match="assistant"):
        make_dataset([CHAT[:1]], for_chat)
