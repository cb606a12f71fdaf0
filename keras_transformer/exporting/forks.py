"""TensorFlow's threads do not survive `fork`, and a child that waits for them hangs."""

import functools
import os

from keras_transformer.errors import InputError

_first_user = functools.cache(os.getpid)  # a child inherits the answer


def require_own_process() -> None:
    """Call this before making or running a graph."""
    if _first_user() != os.getpid():
        raise InputError(
            "This process was forked from one that had used a model, and TensorFlow would hang in "
            'it. Start it with multiprocessing.get_context("spawn"), and load the model there.'
        )
