import csv
import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_transformer.data import read_pairs, read_table
from keras_transformer.data.corpus import Corpus
from keras_transformer.errors import InputError
from tests.helpers import DATA, needs_data

PAIRS = [
    ("Hello, you.", "Hallo, du."),
    ('He said "no".', "Er sagte nein; leise."),
    ("Go on", "Weiter"),
]
CLEAN = (
    'English,German\n"Hello, you.","Hallo, du."\n'
    '"He said ""no"".",Er sagte nein; leise.\nGo on,Weiter\n'
)
SEMICOLONS = (
    "English;German\nHello, you.;Hallo, du.\n"
    '"He said ""no"".";"Er sagte nein; leise."\nGo on;Weiter\n'
)
CREDIT = "CC-BY 2.0 (France) Attribution: tatoeba.org #1 (someone)"
TSV = "".join(f"{source}\t{target}\t{CREDIT}\n" for source, target in PAIRS)


def read(folder, name, text, **options):
    data = text.encode()
    (folder / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return list(Corpus(read_table(folder / name, **options)))


@pytest.mark.parametrize(
    "columns", [None, ("english", " GERMAN"), (1, 2), ("English", "2")], ids=str
)
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        SEMICOLONS,
        "sep=;\n" + SEMICOLONS,
        "Phrases, second draft\n\n" + CLEAN,
        "Phrases, second draft;\n;\n" + SEMICOLONS,
        CLEAN.replace("Go on", ',\n\n"Go\non"') + ",\n",
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("Go on", "English,German\nGo on"),
    ],
    ids=[
        "clean",
        "windows",
        "semicolons",
        "sep",
        "title",
        "title;",
        "breaks",
        "empty columns",
        "header twice",
    ],
)
def test_csv_as_people_save_it(tmp_path, text, columns):
    assert read(tmp_path, "a.CSV", text, columns=columns) == PAIRS


@pytest.mark.parametrize("name", ["a.tsv", "a.txt", "a.tsv.gz"])
def test_tsv_needs_no_header_and_its_quotes_are_text(tmp_path, name):
    assert read(tmp_path, name, TSV + f'"open\tquote\t{CREDIT}\n') == [*PAIRS, ('"open', "quote")]


@pytest.mark.parametrize(
    ("text", "pairs"),
    [
        ('"He said ""hi"""\tHallo\n', [('He said "hi"', "Hallo")]),
        (
            "a\tb\n" * 500 + '"One\ntwo"\t"Eins\nzwei"\n',
            [("a", "b")] * 500 + [("One two", "Eins zwei")],
        ),
        ('"Go"\t"Geh"\n"Run"\t"Lauf"\n', [("Go", "Geh"), ("Run", "Lauf")]),
        ('"a, b"\t"c, d"\ne\t"f, g"\n', [("a, b", "c, d"), ("e", "f, g")]),
    ],
    ids=["doubled", "line break", "every cell", "cells with commas"],
)
def test_tsv_as_a_spreadsheet_saves_it(tmp_path, text, pairs):
    assert read(tmp_path, "a.tsv", text) == pairs


@pytest.mark.parametrize(
    "text",
    [
        '"Hi," he said.\t"Hallo", sagte er.\n',
        '"Go home."\t"Geh heim."\nI went.\tIch ging.\n',
        '"I came.\t„Ich kam.\nI saw."\tIch sah.“\n',
        "I\tich\nit\tes\nwe\twir\n",
        "English\tEnglisch\nGerman\tDeutsch\n",
        "text\tText\nsource\tQuelle\n",
    ],
)
def test_plain_tsv_keeps_every_pair_and_every_quote(tmp_path, text):
    assert read(tmp_path, "a.tsv", text) == [tuple(line.split("\t")) for line in text.splitlines()]


@pytest.mark.parametrize(
    "header",
    ["en-US\tde-DE", "eng\tdeu", "Source text\tTarget text", "영어\t한국어", "text\ttranslation"],
)
def test_a_header_names_two_languages_or_a_source_and_a_target(tmp_path, header):
    text = f"A title\n{header}\nEnglish\tEnglisch\n"
    assert read(tmp_path, "a.tsv", text) == [("English", "Englisch")]


def test_the_flags_settle_what_the_rule_cannot(tmp_path):
    assert read(tmp_path, "a.tsv", "it\tes\na\tb\n", header=False) == [("it", "es"), ("a", "b")]
    assert read(tmp_path, "a.tsv", "it\tes\na\tb\n", languages=("es", "it")) == [("b", "a")]
    assert read(tmp_path, "a.tsv", "left\tright\na\tb\n", header=True) == [("a", "b")]
    assert read(tmp_path, "a.csv", "id,German,EN\n1,b,a\n", languages=("en", "de")) == [("a", "b")]
    assert read(tmp_path, "a.csv", "key,target,source\n1,b,a\n") == [("a", "b")]


@pytest.mark.parametrize("pair", [("It is cold", "Es ist kalt"), ("No", "No"), ("Hi", "hi")])
def test_a_short_sentence_is_no_header(tmp_path, pair):
    line = "\t".join(pair) + f"\t{CREDIT}\n"
    assert read(tmp_path, "a.tsv", line + TSV + line) == [pair, *PAIRS, pair]


def test_columns_can_come_in_any_order(tmp_path):
    assert read(tmp_path, "a.csv.gz", CLEAN, columns=("German", "English")) == [
        p[::-1] for p in PAIRS
    ]


@pytest.mark.parametrize(
    ("name", "text", "columns", "message"),
    [
        ("a.csv", CLEAN, ("English", "French"), "'French'. Line 1 holds: 'English', 'German'"),
        ("a.csv", CLEAN, (1, 3), "2 columns, so there is no column 3"),
        ("a.csv", CLEAN, (0, 1), "numbers from 1"),
        ("a.csv", CLEAN + "Yes, sir,Jawohl\n", None, "line 5, has 3 cells"),
        ("a.csv", CLEAN + '"Never closed,Nie\nMore,Mehr\n', None, "line 5, is not valid CSV"),
        ("a.csv", "a,b;c\nd,e;f\n", None, "as well as"),
        ("a.csv", "en,de,de\na,b,c\n", ("en", "de"), "two columns named 'de'"),
        ("a.csv", "a, b;c, d\ne, f;g, h\n", None, "as well as"),
        ("a.csv", CLEAN, ("1", "01"), "two different"),
        ("a.csv", CLEAN, ("English", 1), "column 1 of .* twice"),
        ("a.tsv", TSV + "en\tde\n", None, "line 4, reads like a header.*--no-header"),
        ("a.tsv", "it\tes\nwe\twir\n", None, "--header or --no-header"),
        ("a.tsv", f"Geh.\t{CREDIT}\n", None, "only one text beside Tatoeba's credit"),
        ("a.tsv", "12\tGo.\t77\tGeh.\n13\tHi.\t78\tHallo.\n", None, "'Go.', '77'.*--columns"),
        ("a.txt", CLEAN, None, "only one column"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(tmp_path, name, text, columns, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, text, columns=columns)


A, B = "A dog runs fast.", "Ein Hund rennt schnell."
C, D = "A cat sleeps here.", "Eine Katze schläft hier."


def as_file(folder, suffix, names, *rows):
    """The same table as CSV, or as JSON Lines."""
    path = folder / f"a.{suffix}"
    records = [json.dumps(dict(zip(names.split(","), row, strict=True))) for row in rows]
    path.write_text("\n".join(records if suffix == "jsonl" else [names, *map(",".join, rows)]))
    return path


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize(
    ("names", "first", "second"),
    [
        ("tgt,src", (B, A), (D, C)),
        ("target_de,source_en", (B, A), (D, C)),
        ("targetText,sourceText", (B, A), (D, C)),
        ("German,text", (B, A), (D, C)),
        ("id,text,translation,url", ("q-a", A, B, "x.org/a"), ("q-b", C, D, "x.org/a")),
        ("source,reference,terms,words", (A, B, "dog", "4"), (C, D, "cat", "4")),
        ("source_id,source,target,ts", ("a", A, B, "1"), ("b", C, D, "2")),
        ("source_lang,target_lang,source_text,target_text", ("en", "de", A, B), ("en", "de", C, D)),
    ],
)
def test_names_of_both_sides_decide_wherever_they_stand(tmp_path, suffix, names, first, second):
    assert list(read_pairs(as_file(tmp_path, suffix, names, first, second))) == [(A, B), (C, D)]


@pytest.mark.parametrize("names", ["id,english,german", ",en,de", "No,en-US,de", "source,en,de"])
def test_two_languages_among_other_columns_decide(tmp_path, names):
    assert list(read_table(as_file(tmp_path, "csv", names, ("q-a", A, B)))) == [(A, B)]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize(
    ("names", "first", "second"),
    [
        ("text,translation,source", (A, B, "wikipedia"), (C, D, "wikipedia")),
        ("english,translation,source", (A, B, "The Times"), (C, D, "A book")),
        ("body,translation,source", (A, B, "The Times"), (C, D, "The Times")),
        ("body,translation,source", (A, B, "x.org/1"), (C, D, "x.org/2")),
        ("word_a,translation,source", ("dog", "Hund", "wiki"), ("cat", "Katze", "wiki")),
        ("question,answer,source,reference", (A, B, "web", "none"), (C, D, "web", "none")),
        ("source,target,a,b", ("en", "de", A, B), ("fr", "it", C, D)),
        ("source_lang,target_lang,a,b", ("en", "de", A, B), ("en", "de", C, D)),
        ("id,question,answer", ("q-a", A, B), ("q-b", C, D)),
        ("id,text,label", ("q-a", A, "dog"), ("q-b", C, "cat")),
        ("id,en,de", ("Anjing itu berlari.", A, B), ("Kucing itu tidur.", C, D)),
        ("source,de,fr", (A, B, "Un chien court."), (C, D, "Un chat dort.")),
        ("en,de,fr", (A, B, A), (C, D, C)),
    ],
)
def test_a_label_or_a_third_side_is_refused(tmp_path, suffix, names, first, second):
    path = as_file(tmp_path, suffix, names, first, second)
    with pytest.raises(InputError, match="--columns"):
        list(read_pairs(path))
    assert list(read_pairs(path, columns=names.split(",")[:2])) == [first[:2], second[:2]]


@pytest.mark.parametrize("languages", [None, ("es", "it")])
@pytest.mark.parametrize("start", ["Spanish,Italian,", "es,it,", "menu.open,", "7,"])
def test_more_columns_with_no_header_need_the_flag(tmp_path, start, languages):
    text, last = f"{start}{A},{B}\n{start}{C},{D}\n", start.count(",") + 2
    with pytest.raises(InputError, match="--columns"):
        read(tmp_path, "a.csv", text, languages=languages)
    pairs = read(tmp_path, "a.csv", text, languages=languages, columns=(last - 1, last))
    assert pairs == [(A, B), (C, D)]


def test_many_sources_may_share_a_target_and_a_side_may_be_sparse(tmp_path):
    rows = [(str(n), f"Wake me at {n}.", "alarm") for n in range(9)]
    assert len(list(read_table(as_file(tmp_path, "csv", "id,input,output", *rows)))) == 9
    path = as_file(tmp_path, "csv", "source,target,note", (A, B, "new"), (C, "", "to do"))
    assert list(read_table(path)) == [(A, B), (C, "")]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_rows_that_name_their_languages_are_read_for_those_asked_for(tmp_path, suffix):
    rows = ("en", "de", A, B), ("German", "en-GB", D, C), ("en", "fr", A, "Un chien court.")
    path = as_file(tmp_path, suffix, "src_lang,tgt_lang,src,tgt", *rows)
    assert list(read_pairs(path, languages="en,de")) == [(A, B), (C, D), ("", "")]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_such_rows_declare_the_corpus_s_languages_unless_they_go_both_ways(tmp_path, suffix):
    names, rows = "src_lang,tgt_lang,src,tgt", [("en", "de", A, B), ("en", "de", C, D)]
    pairs = read_pairs(as_file(tmp_path, suffix, names, *rows))
    assert len(list(pairs)) == 2 and pairs.languages == ("en", "de")
    with pytest.raises(InputError, match=r"both en,de and de,en.*--languages"):
        list(read_pairs(as_file(tmp_path, suffix, names, *rows, ("de", "en", B, A))))


def test_row_numbers_and_provenances_of_several_words_are_no_side(tmp_path):
    papers = [(f"Daily Mail {n % 20}", f"{A} {n}", f"{B} {n}") for n in range(200)]
    for names, rows in (("id,de", [("0", B), ("1", D)]), ("source,body,translation", papers)):
        with pytest.raises(InputError, match="--columns"):
            list(read_pairs(as_file(tmp_path, "csv", names, *rows)))


@given(st.permutations(["Source", "target", "id", "domain", "source_lang", "de_notes"]))
def test_the_order_of_named_columns_changes_nothing(tmp_path_factory, names):
    fixed = {"domain": "news", "source_lang": "en", "de_notes": "none of any kind"}
    records = [fixed | {"id": s[:5], "Source": s, "target": t} for s, t in ((A, B), (C, D))]
    rows = [[record[name] for name in names] for record in records]
    path = as_file(tmp_path_factory.mktemp("order"), "csv", ",".join(names), *rows)
    assert list(read_table(path)) == [(A, B), (C, D)]


cells = st.text('ab ,;"\n집', min_size=1).map(lambda text: f"x{text}y")


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=6), st.sampled_from(",;\t"))
def test_whatever_a_csv_writer_writes_is_read_back(tmp_path_factory, pairs, separator):
    path = tmp_path_factory.mktemp("csv") / "a.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("one", "two"), *pairs])
    assert list(read_table(path, columns=("one", "two"))) == pairs


@needs_data
def test_tatoeba_is_read_as_it_is():
    path = DATA / "tatoeba" / "kor.txt"
    rows = [line.split("\t") for line in path.read_text("utf-8").splitlines()]
    assert list(read_table(path)) == [
        (source.strip(), target.strip()) for source, target, _ in rows
    ]
