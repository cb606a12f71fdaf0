"""What the families share. Each is a module with `tokenizer`, `build` and `weights`."""

from collections.abc import Iterator, Mapping
from operator import attrgetter
from typing import Any

import numpy as np

from keras_transformer.errors import InputError
from keras_transformer.pretrained.checkpoint import Checkpoint
from keras_transformer.tokenizers.tokenizer import Tokenizer

Values = Iterator[tuple[Any, np.ndarray]]  # each weight of a model, with its value

_TANH_GELUS = ("gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh", "gelu_python_tanh")
ACTIVATIONS = {
    "relu": "relu",
    **dict.fromkeys(("gelu", "gelu_python"), "gelu"),
    **dict.fromkeys(_TANH_GELUS, "gelu_tanh"),
    **dict.fromkeys(("silu", "swish"), "silu"),
}
GATED = {"relu": "reglu", "gelu_tanh": "geglu", "silu": "swiglu"}


def by_table(checkpoint: Checkpoint, path: str, layer: Any, names: Mapping[str, str]) -> Values:
    """For dense layers and norms. `names` leads from their names to our attributes.

    PyTorch stores a kernel as `(outputs, inputs)`.
    """
    for theirs, ours in names.items():
        for weight, part in zip(attrgetter(ours)(layer).weights, ("weight", "bias"), strict=False):
            yield weight, checkpoint.take(f"{path}{theirs}.{part}").T


def special_ids(tokenizer: Tokenizer) -> dict[str, Any]:
    """A language model's are its tokenizer's."""
    ends = tokenizer.end_ids
    end_id = list(ends) if len(ends) > 1 else tokenizer.end_id
    return {"pad_id": tokenizer.pad_id, "start_id": tokenizer.start_id, "end_id": end_id}


def embeddings_and_output(checkpoint: Checkpoint, name: str, model: Any) -> Values:
    """Of a language model."""
    if not model.tie_output:
        yield model.output_embedding.embeddings, checkpoint.take("lm_head.weight")
    yield (
        model.embedding.embeddings,
        checkpoint.take_tied(name, *["lm_head.weight"] * model.tie_output),
    )


def require_own_task(checkpoint: Checkpoint, own: str, task: str | None, labels: Any) -> None:
    if task not in (None, own) or labels is not None:
        raise InputError(
            f'{checkpoint.name} has the task "{own}", and no other. To classify, tag or embed, '
            "start from an encoder such as BERT."
        )
