import bz2
import gzip
import json
import lzma
from xml.sax.saxutils import escape

import pytest

from keras_transformer.data import read_pairs
from keras_transformer.data.corpus import Corpus
from keras_transformer.errors import InputError

PAIRS = [("Save <b>all</b> & quit", "Alles <b>speichern</b> & beenden"), ('Say "oil"', "Sag „Öl“")]


def tmx(units, srclang="en-US", head=""):
    body = "".join(
        "<tu><note>n</note>"
        + "".join(f'<tuv xml:lang="{code}"><seg>{text}</seg></tuv>' for code, text in unit.items())
        + "</tu>\n"
        for unit in units
    )
    return f'{head}<tmx version="1.4"><header srclang="{srclang}"/><body>{body}</body></tmx>'


def lines(records):
    return "".join(json.dumps(record) + "\r\n" for record in records)


MEMORY = tmx({"DE_de": escape(b), "en-US": escape(a)} for a, b in PAIRS)
FILES = {
    "a.tsv": "".join(f"{a}\t{b}\n" for a, b in PAIRS),
    "a.csv": "German;English\n" + "".join(f"{b};{a}\n" for a, b in PAIRS),
    "a.TMX": MEMORY,
    "inline.tmx": MEMORY.replace("&lt;b&gt;", '<bpt i="1">&lt;b&gt;</bpt><!-- bold -->'),
    "hub.jsonl": lines({"id": 1, "translation": {"de": b, "en": a}} for a, b in PAIRS),
    "flat.jsonl": "\ufeff" + lines({"id": 1, "de-DE": b, "EN": a} for a, b in PAIRS) + "\n",
    "roles.json": lines({"target": b, "source": a} for a, b in PAIRS),
}
PACKERS = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}


@pytest.fixture
def read(tmp_path):
    def read(name, content, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_pairs(tmp_path / name, **options))

    return read


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_corpus(read, name):
    for suffix, pack in PACKERS.items():
        pairs = read(name + suffix, pack(FILES[name].encode()), languages=("EN", "de"))
        assert pairs == PAIRS and Corpus(pairs).digest == Corpus(PAIRS).digest


def test_a_file_that_a_browser_has_unpacked_is_read(read):
    assert read("a.tsv.gz", FILES["a.tsv"]) == PAIRS


def test_a_memory_names_its_own_encoding_and_direction(read):
    declared = '<?xml version="1.0" encoding="UTF-16"?>' + MEMORY
    assert read("a.tmx", declared.encode("utf-16")) == PAIRS


def test_a_region_chooses_and_a_missing_side_is_counted(read):
    memory = tmx([{"en": "a", "pt-BR": "b", "pt-PT": "c"}, {"en": "d", "pt-PT": "e"}])
    assert read("a.tmx", memory, languages=("en-GB", "pt_br")) == [("a", "b"), ("", "")]
    with pytest.raises(InputError, match="pt-br and pt-pt"):
        read("a.tmx", memory, languages=("en", "pt"))


@pytest.mark.parametrize(
    "code",
    ["ca-ES-valencia", "de-DE-1996", "en-US-x-acme", "zh-yue-HK", "de-u-co-eor", "x-elf"],
)
def test_any_bcp_47_tag_names_a_language(read, code):
    for srclang, pair in (("fr", ("a", "b")), (code.upper(), ("b", "a"))):
        assert read("a.tmx", tmx([{"fr": "a", code: "b"}], srclang)) == [pair]
    for wanted in {code, code if code.startswith("x") else code[:2]}:
        assert read("a.tmx", tmx([{"fr": "a", code: "b"}]), languages=(wanted, "fr")) == [
            ("b", "a")
        ]


def test_variants_tell_two_tags_apart(read):
    memory = tmx([{"de-DE-1901": "daß", "de-DE-1996": "dass", "en-x-de": "that"}])
    assert read("a.tmx", memory, languages=("en", "de-1996")) == [("that", "dass")]


def test_a_sub_flow_is_no_part_of_its_sentence(read, capsys):
    note = "Cats<ph>&lt;fn&gt;<sub>Small <hi>pets</hi>.</sub>&lt;/fn&gt;</ph> <hi>sleep</hi>."
    assert read("a.tmx", tmx([{"en": note, "de": "b"}])) == [("Cats<fn></fn> sleep.", "b")]
    assert "left out the <sub> texts" in capsys.readouterr().err


def test_a_units_source_language_overrides_the_headers(read):
    def memory(header, *own):
        text = tmx([{"en": "a", "de": "b"}] * len(own), header)
        return text.replace("<tu>", '<tu srclang="{}">').format(*own)

    assert read("a.tmx", memory("*all*", "en", "EN-us", "*all*")) == [("a", "b")] * 3
    assert read("a.tmx", memory("en", "de", "de")) == [("b", "a")] * 2
    assert read("a.tmx", memory("en", "en", "de"), languages="en,de") == [("a", "b")] * 2
    with pytest.raises(InputError, match=r"srclang en, and with de.*--languages"):
        read("a.tmx", memory("en", "en", "de"))


@pytest.mark.parametrize("first", [{"source": "x"}, {"target": "x"}, {}])
def test_a_first_record_that_lacks_a_key_has_an_empty_side(read, first):
    pairs = read("a.jsonl", lines([first, {"Source": "a", "target": "b"}]))
    assert pairs == [(first.get("source", ""), first.get("target", "")), ("a", "b")]


def test_keys_that_come_late_are_found_or_refused(read):
    late = lines([{"en": "a", "fr": "c"}] * 300 + [{"en": "a", "de": "b"}])
    assert list(Corpus(read("a.jsonl", late, languages="en,de"))) == [("a", "b")]
    with pytest.raises(InputError, match="'source', 'target', 'text'"):
        read("a.jsonl", lines([{"source": "a", "target": "b"}] * 300 + [{"text": "c"}]))


def test_an_entity_never_reaches_outside_the_file(read, tmp_path):
    (tmp_path / "other.txt").write_text("outside")
    units = [{"en": "&x;", "de": "b"}]
    assert read("a.tmx", tmx(units, head='<!DOCTYPE tmx [<!ENTITY x "a">]>')) == [("a", "b")]
    outside = f'<!DOCTYPE tmx [<!ENTITY x SYSTEM "{tmp_path}/other.txt">]>'
    with pytest.raises(InputError, match="not valid XML"):
        read("a.tmx", tmx(units, head=outside))
    assert read("a.tmx", '<!DOCTYPE tmx SYSTEM "tmx14.dtd">' + MEMORY) == PAIRS


def test_a_memory_gives_pairs_before_its_end_is_read(tmp_path):
    (tmp_path / "a.tmx").write_text(tmx([{"en": "a", "de": "b"}] * 5000)[:-9])
    pairs = read_pairs(tmp_path / "a.tmx")
    assert next(pairs) == ("a", "b")
    with pytest.raises(InputError, match="not valid XML"):
        list(pairs)


@pytest.mark.parametrize(
    ("name", "content", "languages", "message"),
    [
        ("a.xlsx", b"PK", None, r"\.xlsx file.*TSV, CSV, TMX and JSON Lines"),
        ("a.mo", b"\xde\x12", None, "TSV, CSV, TMX"),
        ("a.tsv.xz", lzma.compress(b"a\tb\n" * 99)[:-20], None, "cannot be read"),
        ("a.tmx", MEMORY, "en,fr", "languages DE_de, en-US"),
        ("a.tmx", MEMORY, "en,EN", "two different codes"),
        ("a.tmx", MEMORY.replace('srclang="en-US"', 'srclang="*all*"'), None, "--languages"),
        ("a.tmx", tmx([{"en": "a", "de": "b"}, {"en": "a", "fr": "c"}]), None, "de, en, fr"),
        ("a.jsonl", FILES["hub.jsonl"], None, "has the keys 'de', 'en'.*--languages"),
        ("a.jsonl", FILES["hub.jsonl"], "en,fr", "the keys 'de', 'en'"),
        ("a.jsonl", '{"en": "a", "de": 5}', "en,de", "5 for 'de'"),
        ("a.jsonl", '{"en": "a", "de": "\\ud800"}', "en,de", "line 1, is not one JSON"),
        ("a.json", '[{"en": "a", "de": "b"}]', "en,de", "holds a list"),
        ("a.csv", FILES["a.csv"], "en,fr", "one column for each of en,fr"),
    ],
    ids=range(13),
)
def test_what_cannot_be_read_is_refused_with_its_cause(read, name, content, languages, message):
    with pytest.raises(InputError, match=message):
        read(name, content, languages=languages)
