import numpy as np
import pytest

from keras_transformer import grow_vocabulary, make_dataset
from keras_transformer.data.corpus import Corpus
from keras_transformer.models import Transformer
from keras_transformer.runs import Run, Vocabulary
from keras_transformer.runs.settings import resolve
from keras_transformer.training import preparation
from tests.helpers import SMALL, close, scramble

TEXTS = ["Öl {a}", "a <b>"]
IDS = np.array([[5, 6, 7, 1]]), np.array([[0, 8, 9]])


@pytest.fixture(scope="module")
def model():
    options = SMALL | {"num_layers": 1, "tie_output": False, "output_bias": True}
    return scramble(Transformer(88, **options, start_id=0, end_id=1))  # with 8 spare ids


def test_new_characters_are_spelled_and_old_ids_keep_their_meaning(model, t5_like_tokenizer):
    old = t5_like_tokenizer.replace(task_prefix="go:")
    grown, tokenizer = grow_vocabulary(model, old, TEXTS)
    bare = tokenizer.replace(task_prefix="")
    assert bare.decode(bare.encode(TEXTS)) == TEXTS
    assert tokenizer.encode("a dog") == old.encode("a dog")
    assert grown.vocabulary_size == tokenizer.vocabulary_size == 88 + len("Ö{}<>")
    close(grown(IDS)[..., :88], model(IDS))
    assert len(make_dataset([("a", text) for text in TEXTS], tokenizer)) == 1


def test_a_vocabulary_that_spells_everything_stays(model, tokenizer):
    assert grow_vocabulary(model, tokenizer, TEXTS) == (model, tokenizer)


@pytest.mark.parametrize("two_tokenizers", [False, True])
def test_fine_tuning_grows_the_parent_by_itself(model, t5_like_tokenizer, two_tokenizers):
    target = t5_like_tokenizer.replace() if two_tokenizers else None
    parent = Run(model, Vocabulary(t5_like_tokenizer, target))
    settings = resolve(None, {"languages": "EN,de"}, model)
    vocabulary = preparation.learn_vocabulary(Corpus([("a {", "Öl")]), settings.recipe, parent)
    for tokenizer in vocabulary.tokenizers:
        assert tokenizer.piece_names()[88:] == ["{", "Ö"]
        assert tokenizer.metadata.target_language == "de"
    grown = preparation.build_model(settings, vocabulary, parent, "float32")
    close(grown(IDS)[..., :88], model(IDS))
