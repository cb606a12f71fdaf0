import pytest

from keras_transformer.data import PairStream, read_aligned, read_pairs, read_table
from keras_transformer.errors import InputError
from keras_transformer.runs.settings import Recipe

MEMORY = (
    '<tmx><header srclang="EN-us"/><body><tu><tuv xml:lang="ca_ES_valencia"><seg>b</seg></tuv>'
    '<tuv xml:lang="en-US"><seg>a</seg></tuv></tu></body></tmx>'
)


def languages_of(stream):
    assert set(stream) == {("a", "b")} and not list(stream)
    return stream.languages


@pytest.mark.parametrize(
    ("names", "languages"),
    [
        ("train.en train.de", ("en", "de")),
        ("train.en-de.de train.en-de.en", ("de", "en")),
        ("train.EN.gz train.de.txt", ("en", "de")),
        ("train.en.tok.txt train.pt_BR.tok.txt", ("en", "pt-br")),
        ("dev.eng_Latn dev.yue_Hant", ("en-latn", "yue-hant")),
        ("from-de.en from-fr.en", None),
        ("a.de.en a.fr.en", None),
        ("train.en-de.src train.en-de.tgt", None),
        ("train.src train.de", None),
        ("train.in train.out", None),
        ("train.en train.sql", None),
        ("train.nl train.sh", None),
        ("a.txt b.txt", None),
    ],
)
def test_suffixes_name_the_languages(tmp_path, names, languages):
    source, target = (tmp_path / name for name in names.split())
    source.write_text("a")
    target.write_text("b")
    assert languages_of(read_aligned(source, target)) == languages


@pytest.mark.parametrize(
    ("name", "content", "options", "languages"),
    [
        ("a.csv", "English,Deutsch\na,b", {}, ("en", "de")),
        ("a.csv", "en_text,Target (pt_BR)\na,b", {}, ("en", "pt-br")),
        ("a.csv", "fr,de,en\nc,b,a", {"columns": (3, "DE")}, ("en", "de")),
        ("a.csv", "en,de,summary\na,c,b", {"columns": (1, 3)}, None),
        ("a.csv", "a,b", {"languages": ("EN", "de_AT")}, ("en", "de-at")),
        ("a.csv", "a,b", {}, None),
        ("a.csv", "src,tgt\na,b", {}, None),
        ("a.csv", "text,German\na,b", {}, None),
        ("a.csv", "source_en,target_en\na,b", {}, None),
        ("a.jsonl", '{"de": "b", "en": "a"}', {"columns": ("en", "de")}, ("en", "de")),
        ("a.jsonl", '{"source": "a", "target": "b"}', {}, None),
        ("a.jsonl", '{"source": "a", "target": "b"}', {"languages": "en,de"}, ("en", "de")),
        ("a.tmx", MEMORY, {}, ("en-us", "ca-es-valencia")),
        ("a.tmx", MEMORY, {"languages": "en,ca"}, ("en", "ca")),
    ],
)
def test_a_file_names_its_languages_as_the_setting_holds_them(
    tmp_path, name, content, options, languages
):
    (tmp_path / name).write_text(content)
    assert languages_of(read_pairs(tmp_path / name, **options)) == languages
    if languages:
        assert Recipe(languages=",".join(languages)).languages == ",".join(languages)


@pytest.mark.parametrize(
    ("headers", "languages", "disagree"),
    [
        (["src,tgt", "en,de", "English,German"], ("en", "de"), False),
        (["en-US,de-AT", "en-GB,de-AT"], ("en", "de-at"), False),
        (["src,tgt", "src,tgt"], None, False),
        (["en,de", "en,fr"], None, True),
        (["en,de", "de,en"], None, True),
    ],
)
def test_a_chain_has_the_languages_that_its_files_agree_on(
    tmp_path, capsys, headers, languages, disagree
):
    paths = [tmp_path / f"{number}.csv" for number in range(len(headers))]
    for path, header in zip(paths, headers, strict=True):
        path.write_text(f"{header}\na,b")
    stream = PairStream.chain(map(read_table, paths))
    assert list(stream) == [("a", "b")] * len(paths) and stream.languages == languages
    assert ("name different languages" in capsys.readouterr().err) == disagree


def test_no_file_is_opened_before_its_pairs_are_asked_for(tmp_path):
    streams = [read_pairs(tmp_path / name) for name in ("a.csv", "a.jsonl", "a.tmx")]
    for stream in (
        *streams,
        PairStream.chain([read_aligned(tmp_path / "a.en", tmp_path / "a.de")]),
    ):
        with pytest.raises(InputError, match="does not exist"):
            next(stream)
