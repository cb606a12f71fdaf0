"""What each release stored: a folder of archives, which are never made again."""

import json
import tarfile
from pathlib import Path

HERE = Path(__file__).parent
RELEASES = ["0.1.0", "0.2.0"]


def unpack(release, kind, folder):
    with tarfile.open(HERE / release / f"{kind}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def read_json(release, kind, name):
    with tarfile.open(HERE / release / f"{kind}.tar.xz") as archive:
        return json.load(archive.extractfile(f"{name}.json"))


def read_manual(release):
    """Its README, pages and examples by path, as `git archive` gave them."""
    with tarfile.open(HERE / release / "manual.tar.xz") as archive:
        return {m.name: archive.extractfile(m).read().decode() for m in archive if m.isfile()}
