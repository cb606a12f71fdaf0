import os
import shutil

import pytest

from keras_transformer.errors import InputError
from keras_transformer.server.versions import Versions


@pytest.mark.slow
def test_a_damaged_version_is_passed_over_until_it_is_filled_in_place(demo_run, tmp_path, capsys):
    graph = shutil.copytree(demo_run / "saved_model" / "1", tmp_path / "2") / "saved_model.pb"
    whole, stat = graph.read_bytes(), graph.stat()
    graph.write_bytes(bytes(len(whole)))
    with pytest.raises(InputError, match=r"is damaged: \w"):
        Versions(tmp_path)

    shutil.copytree(demo_run / "saved_model" / "1", tmp_path / "1")
    os.utime(graph, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    versions = Versions(tmp_path)
    versions.update()
    assert versions.current.number == 1 and "Still serving" not in capsys.readouterr().err
    graph.write_bytes(whole)
    os.utime(graph, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    versions.update()
    assert versions.current.number == 2
