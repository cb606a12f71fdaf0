import gzip

import pytest

from keras_transformer.data import read_aligned
from keras_transformer.data.corpus import Corpus
from keras_transformer.data.lines import MAX_LINE_CHARACTERS, read_lines
from keras_transformer.errors import InputError

AWKWARD = '\ufeffa\rb\r\nc\u2028d\u0085e\n"f\tg\n\nh'


@pytest.fixture
def write(tmp_path):
    def write(content, name="a.txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_only_lf_and_crlf_end_a_line(write, pack):
    assert list(read_lines(write(pack(AWKWARD.encode())))) == [
        "a\rb",
        "c\u2028d\u0085e",
        '"f\tg',
        "",
        "h",
    ]


def test_a_blank_side_drops_its_pair_and_shifts_nothing(write):
    corpus = Corpus(read_aligned(write(AWKWARD), write("1\n2\n3\n4\n5\n", "b.txt")))
    assert [target for _, target in corpus] == ["1", "2", "3", "5"]
    assert (corpus.read, corpus.empty) == (5, 1)


def test_unequal_files_are_named_with_their_counts(write):
    with pytest.raises(InputError, match=r"a\.txt has 5 lines but .*b\.txt has 4"):
        list(read_aligned(write(AWKWARD), write("1\n2\n3\n4\n", "b.txt")))


def test_blank_lines_after_the_last_pair_do_no_harm(write):
    assert list(read_aligned(write("a\n\n \n"), write("1", "b.txt"))) == [("a", "1")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a\rb\rc\r", "CR alone"),
        (b"fine\n" * 5000 + "größe\n".encode("cp1252"), r"a\.txt, line 5,001, .* --encoding"),
        ("one\ntwo\n".encode("utf-16"), "line 1, .* --encoding"),
        ("one\ntwo\n".encode("utf-16-le"), "line 1, .* --encoding"),
        (gzip.compress(b"line\n" * 1000)[:-12], "cannot be read"),
        (b"a\n" + b"x" * (MAX_LINE_CHARACTERS + 1), "line 2, is over the limit of 1,000,000"),
    ],
    ids=["cr", "cp1252", "utf-16", "utf-16 unmarked", "cut gzip", "long line"],
)
def test_an_unusable_file_is_refused_with_its_cause(write, content, message):
    with pytest.raises(InputError, match=message):
        list(read_lines(write(content)))


@pytest.mark.parametrize("encoding", ["utf-16", "cp949", "utf-8-sig"])
def test_a_named_encoding_is_used(write, encoding):
    assert list(read_lines(write("집\r\n개\r\n".encode(encoding)), encoding)) == ["집", "개"]


def test_a_missing_file_a_folder_and_an_unknown_encoding_are_named(write, tmp_path):
    for arguments, message in (
        ((tmp_path / "gone",), "gone does not exist"),
        ((tmp_path,), "Is a directory"),
        ((write("a"), "klingon"), "'klingon' is not a text encoding"),
    ):
        with pytest.raises(InputError, match=message):
            list(read_lines(*arguments))
