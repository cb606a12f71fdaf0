import functools
import gzip
import hashlib
import http.server
import threading

import pooch
import pytest

from keras_transformer.data import demo, multi30k
from keras_transformer.data.corpus import Corpus
from keras_transformer.errors import InputError
from tests.helpers import DATA, needs_data


def test_the_demo_task_reorders_and_its_splits_share_nothing():
    splits = demo.splits()
    assert len({example.source for split in splits for example in split}) == 6400
    for example in splits[2]:
        order = [source for source, _ in example.alignment]
        assert order != sorted(order) == list(range(len(example.source.split())))


def test_held_out_pairs_leave_the_corpus_and_its_sample():
    pairs = [(f"a{n}", f"b{n}") for n in range(50)]
    corpus = Corpus(pairs)
    held_out = list(corpus.pairs(held := corpus.choose_by_source(5)))
    corpus.drop(held)
    assert len(held_out) == 5 and sorted([*corpus, *held_out]) == sorted(pairs)
    assert sorted(corpus.sample()) == sorted(corpus)


@needs_data
def test_the_checksums_are_the_published_files():
    for name, digest in multi30k.SHA256.items():
        assert hashlib.sha256((DATA / "multi30k" / name).read_bytes()).hexdigest() == digest
    assert len(list(multi30k.read(DATA / "multi30k", "train"))) == 29000


def test_a_download_is_checked(tmp_path, monkeypatch):
    files = {"val.en.gz": gzip.compress(b"a dog\n"), "val.de.gz": gzip.compress(b"ein Hund\n")}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(multi30k, "URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
        monkeypatch.setattr(
            multi30k, "SHA256", {n: hashlib.sha256(c).hexdigest() for n, c in files.items()}
        )
        assert list(multi30k.read(multi30k.download(), "val")) == [("a dog", "ein Hund")]
        monkeypatch.setattr(multi30k, "SHA256", {"val.en.gz": "0" * 64})
        with pytest.raises(InputError, match=r"(?s)SHA256.*--data-dir"):
            multi30k.download()
        server.shutdown()
