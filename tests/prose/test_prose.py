import math
import re
from collections import Counter
from xml.etree import ElementTree

import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_transformer.prose.clauses import MAX_CHARACTERS
from keras_transformer.prose.lexer import TERM_END, TERM_SEPARATOR, TERM_START, lex
from keras_transformer.translation.plans import lay_out
from tests.prose.fake import LENGTHS, Fake, backwards, bracketed


@pytest.fixture(scope="module")
def translate():
    return Fake()


@pytest.fixture(autouse=True)
def _seed():
    """Nothing here is random, and setting a seed would make TensorFlow load the graph again."""


def term(source, target):
    return TERM_START + source + TERM_SEPARATOR + target + TERM_END


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A man cooks.  A woman reads.", "[A man cooks.]  [A woman reads.]"),
        ("\tName:\tvalue\n", "\t[Name:]\t[value]\n"),
        (" one\r\n\r\ntwo\u2028three\0four ", " [one]\r\n\r\n[two]\u2028[three]\0[four] "),
        ("1. Open\n2. Close", "1. [Open]\n2. [Close]"),
        ("<li>One</li><li>Two</li>", "<li>[One]</li><li>[Two]</li>"),
        ("犬走る。猫寝る。", "[犬走る。] [猫寝る。]"),
        ("A. A dog.\nII. A cat.", "A. [A dog.]\nII. [A cat.]"),
        ("- [x] A dog.[a] A cat.† A fox.", "- [x] [A dog.][a] [A cat.]† [A fox.]"),
        ("I don`t and can`t.", "[I don't and can't.]"),
        ("[the guide]: https://example.com/a", "[the guide]: https://example.com/a"),
        ("So sad :(", "[So sad :(]"),
        (
            "c) One\n(iv) Two\n4.3 A girl\n4.3 million",
            "c) [One]\n(iv) [Two]\n4.3 [A girl]\n[4.3 million]",
        ),
        (
            '"One. Two." (Three.) "Why?" she asked.',
            '"[One.] [Two.]" ([Three.]) ["Why?" she asked.]',
        ),
        ("One.[12] Two.¹ Three.<sup>4</sup>", "[One.][12] [Two.]¹ [Three.]<sup>4</sup>"),
        ("One\n```sh\nmake it\n\nrun\n```\nTwo", "[One]\n```sh\nmake it\n\nrun\n```\n[Two]"),
        (
            '<p translate="no">A <p>b</p> c</p><p>D</p>',
            '<p translate="no">A <p>b</p> c</p><p>[D]</p>',
        ),
    ],
)
def test_each_sentence_is_translated_and_the_layout_stays(translate, text, expected):
    assert translate(text, bracketed) == expected


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("The committee will not\napprove the plan.", ["The committee will not approve the plan."]),
        ("<p>It will not\r\n  approve it</p>", ["It will not approve it"]),
        ("Yes. " * 10 + "He met\nJohn there.", [*["Yes."] * 10, "He met John there."]),
        ("apples\nred onions\nand pears.", ["apples", "red onions", "and pears."]),
        ("Things to buy\napples\npears", ["Things to buy", "apples", "pears"]),
        ("Dear John,\nThanks a lot.", ["Dear John,", "Thanks a lot."]),
        ("Sort by\nGroup by", ["Sort by", "Group by"]),
        ("Buy these:\napples and\n- pears.", ["Buy these:", "apples and", "pears."]),
        ("> It will not\n> approve.\n>\n> Bye", ["It will not approve.", "Bye"]),
        ("It will not\n\napprove.", ["It will not", "approve."]),
    ],
)
def test_a_wrapped_sentence_is_one_and_a_list_stays_a_list(translate, text, read):
    assert translate.read(text) == read
    (layout,) = lay_out([text])
    assert layout.sentences == read


@pytest.mark.parametrize(
    "text",
    [
        "<script>if (n<scriptList.length) go();</script>",
        '<script>write("<script src=x><\\/script>"); // one dog</script>',
        "<STYLE media=x>p > a { color: red }</STYLE>",
        "```\nnever closed\nby any fence",
    ],
)
def test_code_is_copied(translate, text):
    assert translate(text, bracketed) == text


@pytest.mark.parametrize(
    "text", ["", " \n", "...", "42", "\u200b", "3,5 %", "🎉", "%s: %d", "<b></b>", "Привет, мир!"]
)
def test_a_text_with_nothing_to_read_is_copied_without_a_search(translate, text):
    assert translate(text, bracketed) == text and translate.sources == []


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("A man’s “dog” – it runs.", 'A man\'s "dog" - it runs.'),
        ("A\xa0dog\u2009runs in\u200bside.", "A dog runs inside."),
        ("A ﬁne ｄｏｇ in a cafe\u0301.", "A fine dog in a café."),
        ("A girl 😀 eats an apple 🍏.", "A girl eats an apple."),
        ("A dog costs 5 € today.", "A dog costs X1 today."),
        ("Click <b>Save <i>now</i></b>.", "Click Save now."),
        ("Pick <b>File</b><b>Open</b> to <b>un</b><i>do</i>.", "Pick File Open to undo."),
        ("Hello, {name} and %s!", "Hello, X1 and X2!"),
        ("Herr Köln said Привет мир today.", "Herr X1 said X2 today."),
        ("A DOG RUNS, AND I DO.", "A dog runs, and I do."),
    ],
)
def test_the_model_reads_only_what_it_can_spell(translate, text, read):
    assert translate.read(text) == [read]


SPANS = [
    *("%s", "%-10.3lf", "%1$s", "%(name)s", "%<PRIu64>", "%%", "%@"),
    *("{name}", "{0:>5}", "{{user.name}}", "${HOME}", "$HOME", "%{count}"),
    *("https://example.com/a_(b)?x=1&lang=en", "www.example.org/é", "jo.doe+x@example.co.uk"),
    *("<code>rm -rf <i>it</i></code>", "`ls -l`", "&amp;", "&#169;", "X2"),
    *("`open('file')`", "`a < b`", "``a ` b``", '<b translate="no">a <b>red</b> dog</b>'),
    *("~/docs/red_house.txt", "/usr/bin", "../a", "src/main.c", "C:\\Users\\jo", "red_house"),
    *("v2.4.1", "1.0.0-beta", "example.org", "example.de:80/a?b=c", "config.json"),
    *("🎉", "👩‍👩‍👧", "🇩🇪", "1️⃣", "²", "½", "…", "€", "Köln", "x" * 500),
]


@pytest.mark.parametrize("span", SPANS, ids=lambda span: span[:20])
def test_a_span_comes_back_once_whatever_the_model_writes(translate, span):
    text = f"We saw {span} there."
    assert translate(text) == text
    for answer in ("Nothing.", "X1 X1, X1."):
        assert translate(text, lambda _, answer=answer: answer).count(span) == 1


def test_spans_follow_their_stand_ins_and_positional_ones_are_asked_for_in_order(translate):
    assert translate("From {a} to {b}.", backwards) == "{b} to {a} From."
    assert translate.phrases == [["X1", "X2"]] and translate.after == [[-1, -1]]
    translate("Copy %s, {a} and %d.")
    assert translate.after == [[-1, -1, 0]]


@pytest.mark.parametrize(
    "path", [r"C:\Program Files\My App\run.exe", r"\\server\share", ".env", "localhost:8080"]
)
def test_a_path_is_one_span(translate, path):
    assert translate.read(f"Open {path} now.") == ["Open X1 now."]


def test_a_links_name_is_not_read(translate):
    assert translate.read("Read [the book][guide] now.") == ["Read the book now."]


@pytest.mark.parametrize("text", ["he/she/it and/or km/h", "well...maybe i.e. at 5 a.m.", "_a b_"])
def test_prose_is_not_taken_for_a_path(translate, text):
    assert "X1" not in "".join(translate.read(text))


@pytest.mark.parametrize(
    ("number", "right", "wrong"),
    [
        ("1.25", ["1,25", "1.25"], ["125", "12,5", "1,25,0"]),
        ("1.250", ["1,250"], ["1250", "1 250"]),
        ("12,345.67", ["12.345,67", "12 345,67", "12345,67"], ["12,345,67", "1234567"]),
        ("4471", ["4.471"], ["4,471", "447", "-4471", "ein4471", "4471Autos"]),
        ("-120", ["-120", "−120"], ["120"]),
        ("2024-11-05", ["2024–11–05"], ["2024-1111", "2024 11 05"]),
        ("18:40", ["18:40"], ["1840", "18,40"]),
        ("3/4", ["3/4"], ["34", "3-4", "drei"]),
        ("1.5-2.5", ["1,5-2,5"], ["15-25"]),
        ("$30", ["30 $", "30 US-Dollar", "$ 30"], ["30", "30 Euro"]),
        ("$5 million", ["5 Millionen Dollar"], ["5 Millionen"]),
        ("3", ["drei", "Dritten"], ["vier", "dreizehn", "13"]),
        ("13", ["13"], ["dreizehn"]),
        ("1", ["eins"], ["ein"]),
        ("7:30 pm", ["7:30 PM", "19.30 Uhr", "7:30 Uhr abends"], ["7:30", "18:30"]),
        ("3 p.m.", ["15 Uhr", "15:00"], ["3 Uhr"]),
        ("12:30 am", ["0:30"], ["12:30 Uhr"]),
        ("9am-5pm", [], ["9am 5pm", "9-5"]),
        ("$5-$10", ["$5-$10"], ["$5 $10"]),
        ("-10–-5", ["-10–-5"], ["-10-5"]),
        ("20 EUR", ["20 Euro", "20 EUR", "€20"], ["20UR"]),
    ],
)
def test_a_number_is_pinned_only_where_its_value_is_lost(translate, number, right, wrong):
    for written in right + wrong:

        def rewrite(source, written=written):
            return source if "X1" in source else f"Es sind {written} da."

        text = f"We saw {number} there."
        assert translate(text, rewrite) == (f"Es sind {written} da." if written in right else text)


def test_only_the_sentence_that_lost_a_number_is_searched_again(translate):
    answers = {"A 1990s car at 25.": "Ein Auto mit 25.", "A X1 car at 25.": "Ein X1 Auto."}
    answers |= {"A X1 car at X2.": "Ein X1 Auto mit X2.", "Yes 40.": "Ja 40."}
    assert translate("Yes 40. A 1990s car at 25.", answers.get) == "Ja 40. Ein 1990s Auto mit 25."
    assert translate.sources == ["A X1 car at X2."]


def test_an_alternative_that_loses_a_number_is_left_out(translate):
    found = translate.all(["Add 25."], lambda _: [("25 dazu.", -1.0), ("2 dazu.", -2.0)])
    assert found.score.tolist() == [[-1, -math.inf]]


def test_spans_that_are_put_back_keep_their_order_and_their_space(translate):
    assert translate("{user}, two men.", lambda _: "Zwei Leute.") == "{user} Zwei Leute."
    spans = ["{a%d}" % i for i in range(12)]  # noqa: UP031
    for gap in ("", " ", ", "):
        result = translate(f"See {gap.join(spans)}.", lambda _: "Sieh her.")
        assert re.findall("{.*?}", result) == spans and result.endswith(".")
    assert re.findall("%.", translate("one %s two %d three", lambda _: "three two one")) == [
        "%s",
        "%d",
    ]


def test_capitals_come_back_but_spans_keep_their_case(translate):
    assert translate("THE DOG SEES {name}. It runs.", backwards) == "{name} SEES DOG THE. runs It."


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("one <b>two three</b> four.", "four <b>three two</b> one."),
        (
            'one <a href="x y">two <i>three</i></a> four',
            'four <a href="x y"><i>three</i> two</a> one',
        ),
        ("<b>one</b> two <b>three</b>", "<b>three</b> two <b>one</b>"),
        ("<b>one two. Three</b> four.", "<b>two one. four Three</b>."),
        ("go <b>One</b><i>Two</i>", "<i>Two</i> <b>One</b> go"),
        ("one [two three](a b.md) four", "four [three two](a b.md) one"),
        ('one <a onclick="return n<3">two</a>', '<a onclick="return n<3">two</a> one'),
        ("one two 🎉", "two one 🎉"),
        ("one costs 5 € today", "today 5 € costs one"),
    ],
)
def test_marks_go_with_the_words_that_they_held(translate, text, expected):
    assert translate(text, backwards) == expected


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("Copy <file> to <folder name>.", ["Copy X1 to X2."]),
        ("<file> is missing", ["X1 is missing"]),
        ("Done. <file> is in <folder>", ["Done.", "X1 is in X2"]),
        ("<i>Copy</i> <file> now", ["Copy X1 now"]),
        ("<Note lang> One.\n</note>", ["One."]),
        ("Press <TAB> now, or (<key>).", ["Press X1 now, or (X2)."]),
        ("Press <key> now </key>.", ["Press now ."]),
        ("<note> One. Two.</note>", ["One.", "Two."]),
        ("Go <b> on. Then</b> stop.", ["Go on.", "Then stop."]),
        ('Go <ph id="1"> on. Then</ph> stop.', ["Go on.", "Then stop."]),
    ],
)
def test_a_tag_that_opens_nothing_stands_for_a_word(translate, text, read):
    assert translate.read(text) == read
    assert len(read) > 1 or "</" in text or translate(text) == text


@pytest.mark.parametrize(
    ("text", "prefix", "forced"),
    [("<file> is gone.", "<file> is", "X1 is"), ("<note> It is gone.</note>", "<note> It", "It")],
)
def test_a_prefix_reads_a_name_in_brackets_as_its_text_does(translate, text, prefix, forced):
    assert translate(text, prefix=prefix) == text and translate.prefixes == [forced]


def test_the_models_own_signs_do_not_break_markup(translate):
    assert translate("<b>one</b> and two", lambda _: "one & <two") == "<b>one</b> &amp; &lt;two"
    assert translate("{one} and two", lambda _: "X1 & two") == "{one} & two"
    assert translate("<b>one</b> & two") == "<b>one</b> & two"


def test_a_language_token_goes_before_each_sentence(translate):
    assert translate.read(">>deu<< One. Two.") == [">>deu<< One.", ">>deu<< Two."]


def test_a_long_sentence_is_cut_at_its_clauses(translate):
    clause = "a dog runs on the long beach"
    text = ", and ".join([clause] * 8) + "."
    assert translate(text) == text
    assert translate.sources == [f"{clause},", *[f"and {clause},"] * 6, f"and {clause}."]
    text = "dog " * 300
    assert translate(text) == text and max(map(len, translate.sources)) <= LENGTHS.longest


def test_splitting_before_the_graph_changes_nothing(translate):
    text = "<b>A dog runs, and " + "a cat sleeps on the mat, " * 150 + "</b> or not. Who knows?"
    (layout,) = lay_out([text])
    assert max(map(len, layout.sentences)) <= MAX_CHARACTERS + len("<b></b>")
    parts = translate.all(layout.sentences, backwards).translation[:, 0]
    assert layout.join(parts).decode() == translate(text, backwards)


def test_a_term_that_the_model_does_not_choose_is_read_in_place_of_its_word(translate):
    text = f"The {term('trade', 'Handel')} grows."
    assert translate(text, lambda _: "Der Handel wachst.") == "Der Handel wachst."
    assert translate.sources == ["The trade grows."]
    answers = {"The trade grows.": "Der Markt wachst.", "The Handel grows.": "Es wachst. Handel"}
    assert translate(text, answers.get) == "Es wachst Handel."
    assert translate.phrases == [["Handel"]]
    assert "Handel " in translate(text, lambda _: "Der Markt wachst.")
    assert translate(f"The {term('oil', 'Öl')} flows.") == "The Öl flows."  # it has no "Ö"
    assert translate(term("Trade", "Handel"), bracketed) == "Handel"


@pytest.mark.parametrize(
    ("prefix", "forced", "expected"),
    [
        ("Ei", ["Ei", ""], "Eins {x}. Zwei."),
        ("Uno! Zw", ["Zw"], "Uno! Zwei."),
        ("Uno!\n", [""], "Uno!\nZwei."),
        ("Eins {x}", ["Eins X1", ""], "Eins {x}. Zwei."),
    ],
)
def test_a_prefix_stands_for_the_sentences_that_it_finishes(translate, prefix, forced, expected):
    answers = {"One X1.": "Eins X1.", "Two.": "Zwei."}
    assert translate("One {x}. Two.", answers.get, prefix) == expected
    assert translate.prefixes == forced


def test_alternatives_change_one_sentence_each_and_scores_add_up(translate):
    answers = {
        "One.": [("A.", -1.0), ("B.", -4.0), ("A.", -5.0)],
        "Two.": [("C.", -2.0), ("D.", -3.0), ("", -math.inf)],
    }
    found = translate.all(["One.\nTwo.", "42", "Two."], answers.get)
    assert found.translation[0].tolist() == [b"A.\nC.", b"A.\nD.", b"B.\nC."]
    nothing = -math.inf
    assert found.score.tolist() == [[-3, -4, -6], [0, nothing, nothing], [-2, -3, nothing]]


WORDS = st.sampled_from(["dog", "runs", "The", "red", "it", "NASA", "café", "7"])
PINNED = ["{name}", "%d", "https://example.com/x", "🎉", "€", "4471", "&amp;", "<x/>", "Köln"]
PHRASES = st.recursive(
    WORDS | st.sampled_from(PINNED),
    lambda inner: (
        st.lists(inner, min_size=2, max_size=4).map(" ".join)
        | st.builds("<{0}>{1}</{0}>".format, st.sampled_from("biu"), inner)
        | st.builds("{}{}{}".format, inner, st.sampled_from([". ", "!  ", "\n", "\t", ", "]), inner)
    ),
    max_leaves=25,
)


def nesting(text):
    def paths(element, above):
        path = (*above, element.tag)
        return [path, *(inner for child in element for inner in paths(child, path))]

    return sorted(paths(ElementTree.fromstring(f"<all>{text}</all>"), ()))


@settings(max_examples=150)
@given(
    PHRASES, st.sampled_from([str, backwards, lambda _: "Nichts.", lambda text: f"{text} {text}"])
)
def test_no_mix_of_sentences_spans_and_layout_loses_anything(translate, text, rewrite):
    result = translate(text, rewrite)
    for span in PINNED:
        doubled = span == "4471" and result.count(span) > text.count(span)
        assert doubled or result.count(span) == text.count(span)
    (layout,) = lay_out([text])  # a wrapped sentence comes back on one line
    assert re.findall("[\n\t]", result) == re.findall("[\n\t]", "".join(layout.gaps))
    assert nesting(result) == nesting(text)
    if rewrite in (str, backwards):
        assert Counter(re.findall(r"\w+", result)) == Counter(re.findall(r"\w+", text))


@settings(max_examples=150)
@given(st.text(st.sampled_from("ab C.!<>/&;%{}1 \n\t€🎉犬。\ufff9\ufffa") | st.characters()))
def test_any_text_keeps_its_line_breaks_and_its_plain_letters(translate, text):
    text = text.encode(errors="replace").decode()
    result = translate(text)
    (layout,) = lay_out([text])
    assert result.count("\n") == "".join(layout.gaps + layout.sentences).count("\n")
    assert not Counter(re.findall("[ab]", text)) - Counter(result)


def test_no_pattern_outgrows_re2s_memory(capfd):
    texts = [f"See <b>{n} €</b> at www.x.de/ü{n}, или 世界.<sup>{n}</sup> 🐕" for n in range(200)]
    assert lex(tf.constant(texts)).typed.numpy()[:3].tolist() == [b"See", b" ", b"<b>"]
    assert "DFA" not in capfd.readouterr().err
