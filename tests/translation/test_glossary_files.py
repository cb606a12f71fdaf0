import pytest

from keras_transformer.errors import InputError
from keras_transformer.translation.glossary_files import read_terms

TERMS = {"bike": "Rad", "door": "Tür"}


@pytest.fixture
def read(tmp_path):
    def read(content, languages=("en", "de"), name="terms.csv"):
        (tmp_path / name).write_text(content, "utf-8")
        return read_terms([tmp_path / name], languages, "utf-8")

    return read


@pytest.mark.parametrize("languages", [("en", "de"), None])
@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    "content",
    [
        "bike,Rad\ndoor,Tür",
        "term,translation\nbike,Rad\ndoor,Tür",
        "Term,German\nbike,Rad\ndoor,Tür",
        "Our terms\nTerm,German\nbike,Rad\ndoor,Tür",
        "Our terms,second draft\n\nTERM,TRANSLATION\nbike,Rad\n,\ndoor,Tür",
        "term,pos,translation\nbike,noun,Rad\ndoor,noun,Tür",
        "No,Target term,Source term,Note\n1,Rad,bike,as in the manual\n2,Tür,door,of a house",
        "English,German\nbike,Rad\ndoor,Tür",
        "bike,Rad,EN,DE\ndoor,Tür,EN,DE",
        "source,target,source_lang,target_lang\nbike,Rad,en,de\ndoor,Tür,en,de",
    ],
)
def test_a_glossary_as_people_save_it(read, content, separator, languages):
    assert read(content.replace(",", separator), languages) == TERMS


@pytest.mark.parametrize(
    "content",
    [
        "de,en\nRad,bike\nTür,door",
        "French,de-AT,English\nvélo,Rad,bike\nporte,Tür,door",
        "Term,English\nRad,bike\nTür,door",
        "Rad,bike,DE,EN\ndoor,Tür,EN,DE\nbike,vélo,EN,FR",
    ],
)
def test_the_models_languages_choose_the_columns_and_the_rows(read, content):
    assert read(content) == TERMS
    assert read(content, ("de", "en-GB")) == {"Rad": "bike", "Tür": "door"}


def test_terms_may_share_a_translation(read):
    content = "term,translation,note\nbike,Rad,in speech\ncycle,Rad,in print"
    assert read(content) == {"bike": "Rad", "cycle": "Rad"}


def test_a_single_row_with_its_languages_is_no_header(read):
    assert read("bike,Rad,EN,DE") == {"bike": "Rad"}


def test_for_an_unknown_model_the_first_language_is_the_terms_and_a_notice_says_so(read, capsys):
    assert read("de,en\nRad,bike", None) == {"Rad": "bike"}
    assert "has terms for de to en" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "languages", "message"),
    [
        ("dog,Hund\ncat,\n", None, "line 2, lacks a cell"),
        ("dog,Hund\ndog,Köter\n", None, "line 2, .* Keep one"),
        ("bike,noun,Rad", None, '3 columns.*one column "term"'),
        ("term,translation,source\nbike,Rad,Duden", None, "'term', 'translation', 'source'"),
        ("term,translation,language\nbike,vélo,fr\ndog,Hund,de", "en,de", "several languages"),
        ("it,es\nwe,wir", None, "header or with a pair"),
        ("Our terms,second draft\nterm,translation\nbike,Rad", None, "title needs an empty line"),
        ("en,fr\nbike,vélo", "en,de", "one column for each of en,de"),
        ("Term,French\nbike,vélo", "en,de", "one column for each of en,de"),
        ("en,de-AT,de-CH\nbike,Radl,Velo", "en,de", "de-at and de-ch"),
        ("bike,vélo,EN,FR", "en,de", "en to fr, but the model translates en to de"),
        ("bike,vélo,EN,FR\nbike,Rad,EN,DE", None, "en to de and en to fr.*not known"),
    ],
)
def test_an_unclear_file_is_refused_and_no_flag_is_advised(read, content, languages, message):
    with pytest.raises(InputError, match=message) as refusal:
        read(content, languages)
    assert " --" not in str(refusal.value)


def test_a_workbook_is_refused_by_its_name(read):
    with pytest.raises(InputError, match="Save the glossary as TSV or CSV"):
        read("PK", name="terms.xlsx")
