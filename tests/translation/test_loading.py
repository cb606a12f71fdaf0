import pytest

from keras_transformer.runs import Vocabulary
from keras_transformer.translation import loading
from tests.helpers import SHIPPED


def test_an_export_knows_the_languages_of_its_run():
    assert loading.languages(SHIPPED) == ("en", "de")


@pytest.mark.parametrize(
    ("prefix", "languages"),
    [("translate English to Romanian: ", ("en", "ro")), ("summarize: ", None), ("", None)],
)
def test_a_task_prefix_may_name_the_languages(monkeypatch, tokenizer, prefix, languages):
    vocabulary = Vocabulary(tokenizer.replace(task_prefix=prefix))
    monkeypatch.setattr(loading, "load_vocabulary", lambda _: vocabulary)
    assert loading.languages(SHIPPED) == languages
