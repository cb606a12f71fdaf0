"""The version being served, and the watch for a newer one."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf
from google.protobuf.json_format import MessageToDict

from keras_transformer.errors import InputError
from keras_transformer.exporting import signatures
from keras_transformer.exporting.warmup import warmup_requests
from keras_transformer.progress import notice
from keras_transformer.translation import loading
from keras_transformer.translation.translator import Translator

POLL_SECONDS = 2.0


class Version(NamedTuple):
    path: Path
    number: int
    translator: Translator
    signature_defs: dict[str, Any]


class Versions:
    """`current` is always loaded and warm."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.current = _load(loading.require(folder))

    async def watch(self) -> None:
        failed = None
        while True:
            await asyncio.sleep(POLL_SECONDS)
            with suppress(OSError):  # the folder may change while it is read
                newest = loading.find(self._folder)
                if newest is None or newest == self.current.path:
                    continue
                # A version that was only half copied is tried again when its files change.
                files = {path: path.stat().st_size for path in newest.rglob("*")}
                if files != failed and not await self._switch_to(newest):
                    failed = files

    async def _switch_to(self, path: Path) -> bool:
        try:
            self.current = await asyncio.to_thread(_load, path)
        except (InputError, tf.errors.OpError) as error:
            notice(f"Still serving version {self.current.number}. {error}")
            return False
        notice(f"Now serving version {self.current.number}.")
        return True


def _load(path: Path) -> Version:
    graph = loading.LoadedModel(path)
    for signature, inputs in warmup_requests(has_attention=True).items():
        with suppress(*[InputError] * (signature == "align")):  # a model without attention refuses
            signatures.call(graph.signatures, signature, inputs)
    definitions = {
        name: MessageToDict(
            definition, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
        )
        for name, definition in graph.definitions.items()
    }
    return Version(
        path, int(path.name) if path.name.isdecimal() else 1, Translator(graph), definitions
    )
