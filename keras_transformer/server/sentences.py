"""Where a text's sentences lie, for a client that shows them one by one, as the page does."""

import re

from pydantic import BaseModel

from keras_transformer.prose.sentences import LANGUAGE_TOKEN
from keras_transformer.server.protocol import Text
from keras_transformer.translation.plans import lay_out


class Whole(BaseModel):
    text: Text


class Sentence(BaseModel):
    """Offsets count code points."""

    start: int
    end: int
    text: str  # what to send for it: the same, but on one line if it was wrapped


class Split(BaseModel):
    language_token: str  # such as ">>deu<< ", to send before each sentence; mostly ""
    sentences: list[Sentence]


def split(text: str, prose: bool) -> Split:
    """A model for another task than prose takes the whole text as one sentence."""
    if not prose:
        whole = [Sentence(start=0, end=len(text), text=text)]
        return Split(language_token="", sentences=whole if text.strip() else [])
    token = found[0] if (found := re.match(LANGUAGE_TOKEN, text)) else ""
    (layout,), end, sentences = lay_out([text[len(token) :]]), len(token), []
    for gap, sentence, length in zip(layout.gaps, layout.sentences, layout.lengths, strict=False):
        start, end = end + len(gap), end + len(gap) + length
        sentences.append(Sentence(start=start, end=end, text=sentence))
    return Split(language_token=token, sentences=sentences)
