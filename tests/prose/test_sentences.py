import pytest

from keras_transformer.prose.pairs import sentence_pairs, without_empty_targets
from keras_transformer.prose.sentences import split_sentences


def sentences(text):
    parts, is_sentence, _ = (values.numpy() for values in split_sentences([text]))
    assert b"".join(parts).decode() == text
    return [part.decode() for part in parts[is_sentence]]


@pytest.mark.parametrize(
    "expected",
    [
        ["A man is cooking.", "A woman is reading."],
        ["Really?!", "Yes…", "Well... it depends."],
        ["it failed.", "try again."],
        ["Dr. Smith paid $3.50 on Jan. 5 at 4 p.m. in St. Louis.", "Mrs. Lee did not."],
        ["Bring pens, e.g. Bic or Pilot, etc. and paper.", "See fig. 3, p. 12 and No. 4."],
        ["J. K. Rowling lives in the U.K.", "She writes."],
        ["The U.S. Army hired Acme Inc. last year."],
        ['"Why?" she asked.', 'He said "Because."', "So did I."],
        ["Go to example.com/a.b?c=d.", "Open config.json first."],
        ["Am 3. Mai kam z. B. der 2. Zug.", "Er war voll."],
        ["<b>Stop.</b>", "<i>Go on.</i>"],
        ["वह आया।", "वह गई।"],
    ],
    ids=lambda expected: expected[0][:20],
)
def test_sentences_end_where_a_reader_would_say(expected):
    assert sentences(" ".join(expected)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("犬が走る。「猫は？」寝る。", ["犬が走る。", "「猫は？」", "寝る。"]),
        ("\tName:\tvalue\r\n\r\n  Next line ", ["Name:", "value", "Next line"]),
        ("1. Open it\n- Close it\n  * [x]", ["Open it", "Close it"]),
        ('<ul><li class="a">One</li><li>Two<br/>Three</li></ul>', ["One", "Two", "Three"]),
        ("Run <code>a. B. c</code> now.", ["Run <code>a. B. c</code> now."]),
        ("<pre>One. Two.</pre><script>if (a<b) go()</script>", []),
        ("... 42 \u200b {name} https://example.com", []),
    ],
)
def test_layout_and_code_are_no_part_of_a_sentence(text, expected):
    assert sentences(text) == expected


def paired(pairs):
    sources, targets, rows = (values.numpy().tolist() for values in pairs)
    return list(zip(map(bytes.decode, sources), map(bytes.decode, targets), rows, strict=True))


def test_sentences_are_paired_by_number_or_else_by_place():
    sources = ["Go. It is a very long way.", "One dog. Two cats.", "", "Hi there."]
    targets = ["Geh jetzt endlich los. Weit.", "Ein Hund und zwei Katzen.", "Was?", "Ja. Hallo."]
    assert paired(without_empty_targets(sentence_pairs(sources, targets))) == [
        ("Go. ", "Geh jetzt endlich los. ", 0),
        ("It is a very long way.", "Weit.", 0),
        ("One dog. Two cats.", "Ein Hund und zwei Katzen.", 1),
        ("", "Was?", 2),
        ("Hi there.", "Ja. Hallo.", 3),
    ]
