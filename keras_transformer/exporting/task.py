"""What an export does with its backbone. Saving, warming up and serving know only this."""

import dataclasses
from typing import Any, ClassVar

from keras_transformer.exporting.backbone import Backbone, DecodingBackbone
from keras_transformer.exporting.contents import Head, Kind
from keras_transformer.exporting.signatures import INPUTS, Signature
from keras_transformer.generation.options import ContinuingOptions, SearchOptions
from keras_transformer.models.decodable import Decodable

_TEXT = "a"  # one failed request fails the whole load, and some models take very few pieces
_VALUES = dataclasses.asdict(SearchOptions()) | dataclasses.asdict(ContinuingOptions())
_VALUES |= {"n": SearchOptions.beam_size, "max_length": 8}


class Task:
    """A subclass checks that its tokenizers fit the model, and makes its `signatures`.

    Attributes:
        signatures: The traced functions, by name.
        prose: Whether texts are split into sentences, and have their spans pinned.
        has_attention: Whether it can align words.
        head: What is known of the outputs of a model that does not decode.
    """

    kind: ClassVar[Kind]
    signatures: dict[str, Signature]
    backbone: Backbone
    prose = has_attention = False
    head: Head | None = None

    def verify(self) -> None:
        """Refuse a model whose export would not compute what it does."""
        raise NotImplementedError

    def warmup_requests(self) -> dict[str, dict[str, Any]]:
        """The inputs of one request for each signature that works."""
        working = (name for name in self.signatures if self.has_attention or name != "align")
        return {name: example_inputs(name) for name in working}


class Decoding(Task):
    """A task that writes text."""

    backbone: DecodingBackbone

    def __init__(self, model: Decodable) -> None:
        self.model, self.backbone = model, DecodingBackbone(model)

    def verify(self) -> None:
        self.backbone.verify()


def example_inputs(signature: str) -> dict[str, Any]:
    return {name: [_VALUES.get(name, _TEXT)] for name in INPUTS[signature]}
