"""Second copies of a run's small files, without which its checkpoints would be of no use."""

from collections.abc import Sequence
from pathlib import Path

from keras_transformer.support.files import atomic_file
from keras_transformer.support.progress import notice


class Spares:
    """A copy stands in for a file that is missing or cut short, and never for one that differs."""

    def __init__(self, run: Path, names: Sequence[str]) -> None:
        self._run, self._names, self.folder = run, names, run / "spare"

    def whole(self, *names: str) -> Path:
        """The folder to read these files from."""
        return self.folder if any(map(self._is_cut, names)) else self._run

    def advice(self, name: str) -> str:
        """What to do about a file that is there, but wrong."""
        if (spare := self.folder / name).is_file() and _bytes(spare) != _bytes(self._run / name):
            return f"Copy {spare} over it."
        return "Put the run's own back. Without it, start again in a new folder."

    def update(self) -> None:
        """Copy the files, which the caller has just written or checked."""
        self.folder.mkdir(exist_ok=True)
        for name in self._names:
            if (content := _bytes(self._run / name)) and content != _bytes(self.folder / name):
                _write(self.folder / name, content)

    def restore(self) -> None:
        for name in filter(self._is_cut, self._names):
            _write(self._run / name, _bytes(self.folder / name))
            notice(f"{self._run / name} was missing or cut short, and is restored from its copy.")

    def _is_cut(self, name: str) -> bool:
        own, spare = _bytes(self._run / name), _bytes(self.folder / name)
        return own != spare and spare.startswith(own)


def _bytes(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _write(path: Path, content: bytes) -> None:
    with atomic_file(path) as draft:
        draft.write_bytes(content)
