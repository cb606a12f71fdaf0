"""SavedModels of each kind that release 0.2.0 wrote. make_0_2_0.py describes them."""

import numpy as np
import pytest

from keras_transformer.exporting import saved_model
from keras_transformer.translation.loading import LoadedModel, load_run
from tests.formats import archives
from tests.helpers import close

EXPECTED = archives.read_json("0.2.0", "exports", "expected")


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    return archives.unpack("0.2.0", "exports", tmp_path_factory.mktemp("exports"))


def check(serve, name):
    inputs, expected = EXPECTED[name].values()
    types = {"text": object, "features": "float32"}
    outputs = serve(**{k: np.array(x, types[k]) for k, x in inputs.items()})
    for key, values in expected.items():
        if isinstance(values[0], str):
            assert [text.decode() for text in np.array(outputs[key])] == values
        else:
            close(np.array(outputs[key], "float32"), np.array(values, "float32"), 1e-4)


@pytest.mark.parametrize("name", EXPECTED)
def test_it_answers_as_it_did(exports, name):
    loaded = LoadedModel(exports / name)
    check(loaded.signatures["serving_default"], name)


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPECTED)
def test_its_parts_give_the_same_answers_in_a_new_graph(exports, name):
    model, vocabulary = load_run(exports / name)
    graph = saved_model.task_of(model, *vocabulary)
    check(lambda **inputs: graph.signatures["serving_default"](*inputs.values()), name)
