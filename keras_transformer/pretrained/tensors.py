"""A checkpoint's tensors by their PyTorch names, from the two formats that can run no code."""

import functools
import re
from collections.abc import Callable
from pathlib import Path

import h5py
import ml_dtypes  # noqa: F401 (NumPy then knows bfloat16)
import numpy as np
import safetensors

from keras_transformer.errors import InputError

Tensors = dict[str, Callable[[], np.ndarray]]  # each is read when it is needed

_KERAS_NAMES = {"kernel": "weight", "embeddings": "weight", "gamma": "weight", "beta": "bias"}


def read_safetensors(file: Path) -> Tensors:
    def read(name: str) -> np.ndarray:
        # The file is mapped into memory, so a handle that stayed open would hold all that was read.
        with safetensors.safe_open(file, "numpy") as stored:
            return np.asarray(stored.get_tensor(name))

    try:
        with safetensors.safe_open(file, "numpy") as stored:
            names = stored.keys()
    except safetensors.SafetensorError as error:
        raise InputError(f"{file} is damaged: {error}") from error
    return {name: functools.partial(read, name) for name in names}


def read_h5(file: Path) -> Tensors:
    """Of a `tf_model.h5`, whose arrays stand at `LAYER/MODEL/path/to/weight:0`."""
    tensors: Tensors = {}

    def read(path: str, item: h5py.HLObject) -> None:
        if not isinstance(item, h5py.Dataset):
            return
        if item.external or item.is_virtual:
            raise InputError(f"In {file}, {path} refers to another file, which is not read.")
        *layers, weight = path.removesuffix(":0").replace("_._", "/").split("/")
        shared = [layer for layer in layers if re.fullmatch(r"(model\.)?shared", layer)]
        name = ".".join([*(shared[:1] or layers[2:]), _KERAS_NAMES.get(weight, weight)])
        tensors[name] = functools.partial(
            np.asarray, item[()].T if weight == "kernel" else item[()]
        )

    try:
        with h5py.File(file) as stored:
            stored.visititems(read)  # this follows no link
    except (OSError, KeyError, RuntimeError) as error:
        raise InputError(f"{file} is damaged: {error}") from error
    return tensors
