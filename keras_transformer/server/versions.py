"""The version being served, and the watch for a newer one."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.json_format import MessageToDict

from keras_transformer.errors import InputError
from keras_transformer.exporting import contents, saved_model
from keras_transformer.support.progress import notice
from keras_transformer.translation import loading
from keras_transformer.translation.runner import Runner

POLL_SECONDS = 2.0


class Version(NamedTuple):
    path: Path
    number: int
    kind: contents.Kind
    runner: Runner
    signature_defs: dict[str, Any]
    labels: Sequence[str] = ()


class Versions:
    """`current` is the newest version that is whole. It is always loaded and warm."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._failed: dict[Path, object] = {}  # the state of its files at that time
        errors = []
        for path in self._newest_first() or [loading.require(folder)]:
            try:
                self.current = self._load(path)
                break
            except InputError as error:
                errors.append(error)
        else:
            raise errors[0]
        self._passed_over = errors

    async def watch(self) -> None:
        for error in self._passed_over:
            notice(f"Serving the older version {self.current.number}. {error}")
        while True:
            await asyncio.sleep(POLL_SECONDS)
            with suppress(OSError):  # the folder may change while it is read
                await asyncio.to_thread(self.update)

    def update(self) -> None:
        """Take up the newest version that loads. One that failed waits for its files to change."""
        for path in self._newest_first():
            if path == self.current.path:
                return
            if path in self._failed and self._failed[path] == _state(path):
                continue
            try:
                self.current = self._load(path)
            except InputError as error:
                notice(f"Still serving version {self.current.number}. {error}")
            else:
                notice(f"Now serving version {self.current.number}.")
                return

    def _newest_first(self) -> list[Path]:
        newest = loading.find(self._folder)
        if newest is None or newest == self._folder:
            return [newest] if newest else []
        numbered = saved_model.versions(newest.parent)
        paths = [path for _, path in sorted(numbered.items(), reverse=True)]
        return [path for path in paths if (path / "saved_model.pb").is_file()]

    def _load(self, path: Path) -> Version:
        self._failed[path] = _state(path)
        version = _warm_version(path)
        del self._failed[path]
        return version


def _state(path: Path) -> object:
    """A file that is filled in place keeps its size, and a copy may keep its `st_mtime`."""
    stats = {file: file.stat() for file in path.rglob("*") if file.is_file()}
    return {file: (x.st_size, x.st_mtime_ns, x.st_ctime_ns) for file, x in stats.items()}


def _warm_version(path: Path) -> Version:
    if contents.read_description(path).kind == "model of features":
        raise InputError(
            f"This server takes only text, but the model in {path} takes floats. Use TF Serving."
        )
    graph = loading.LoadedModel(path)
    runner = Runner(graph)
    try:
        runner.warm_up()
    except Exception as error:  # a damaged graph can raise almost anything
        reason = contents.first_line(error)
        raise InputError(f"The SavedModel in {path} cannot run: {reason}") from error
    definitions = {
        name: MessageToDict(
            definition, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
        )
        for name, definition in graph.definitions.items()
    }
    number = int(path.name) if path.name.isdecimal() else 1
    labels = (graph.head and graph.head.labels) or ()
    return Version(path, number, graph.kind, runner, definitions, labels)
