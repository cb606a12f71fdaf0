"""Through `Translator`, an export of release 0.1.0 gets its sentences split."""

from types import SimpleNamespace

import pytest

from keras_transformer import Translator
from keras_transformer.errors import InputError


def bracketed(text, prefix, **_):
    translations = [b"[%s|%s]" % pair for pair in zip(prefix, text, strict=True)]
    return {"translation": translations, "score": [-1.0] * len(text), "truncated": [0] * len(text)}


OLDER = SimpleNamespace(kind="translator", prose=None, signatures={"translate": bracketed})


@pytest.mark.parametrize(
    ("text", "prefix", "expected"),
    [
        ("\tOne. Two.\n42", "", "\t[|One.] [|Two.]\n42"),
        (">>deu<< One. Two.", "", "[|>>deu<< One.] [|>>deu<< Two.]"),
        ("One. Two. Three.", "Eins! Zw", "Eins! [Zw|Two.] [|Three.]"),
        ("...", "", "..."),
    ],
)
def test_each_sentence_goes_alone(text, prefix, expected):
    assert Translator(OLDER).translate([text], prefixes=[prefix]) == [expected]


def test_a_very_long_sentence_is_cut_at_its_clauses_and_loses_no_word():
    (found,) = Translator(OLDER).translate(["a dog runs, " * 300])
    assert found.count("a dog runs,") == 300 and found.count(",] [|a") == 3


def test_texts_stay_whole_on_request_and_a_glossary_is_refused():
    assert Translator(OLDER, prose=False).translate(["One. Two."]) == ["[|One. Two.]"]
    with pytest.raises(InputError, match="Export its model again"):
        Translator(OLDER).translate(["One."], glossary={"one": "eins"})
