import itertools

import keras
import numpy as np
import pytest

from keras_transformer.losses import LabelSmoothingLoss
from keras_transformer.models import Transformer
from tests.helpers import SMALL, array, close, scramble
from tests.models.checks import SOURCE, TARGET, check_cached_decoding

OPTIONS = {
    "normalize_first": [False, True],
    "normalization": ["layer", "batch", "group", "rms"],
    "positions": ["sinusoidal", "learned", "rotary", "relative"],
    "sliding_window": [None, 2],
    "num_key_value_heads": [None, 2],
    "activation": ["relu", "swiglu"],
    "key_dim": [None, 6],
    "use_bias": [True, False],
    "tie_output": [True, False],
    "output_bias": [False, True],
    "target_vocabulary_size": [None, 13],
    "num_decoder_layers": [None, 1],
    "start_id": [2, 0],
}


def covering_combinations():
    """A few combinations that between them hold every pair of option values."""

    def pairs(combination):
        return set(itertools.combinations(combination, 2))

    generator, chosen = np.random.default_rng(0), []
    values = [[(name, value) for value in choices] for name, choices in OPTIONS.items()]
    missing = {
        pair for a, b in itertools.combinations(values, 2) for pair in itertools.product(a, b)
    }
    while missing:
        candidates = [[v[generator.integers(len(v))] for v in values] for _ in range(200)]
        best = max(candidates, key=lambda combination: len(pairs(combination) & missing))
        missing -= pairs(best)
        chosen.append(dict(best))
    return chosen


@pytest.mark.parametrize("options", covering_combinations())
@pytest.mark.thorough
def test_every_pair_of_options_decodes_from_the_cache_as_in_one_pass(options):
    check_cached_decoding(scramble(Transformer(11, **SMALL, **options)))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"positions": "learned"},
        {"positions": "rotary", "sliding_window": 2},
        {"positions": "relative"},
    ],
    ids=str,
)
def test_a_packed_row_equals_its_sentences_apart(options):
    model = scramble(Transformer(11, **SMALL, **options))
    packed = {
        "source_ids": [[5, 6, 3, 7, 8, 9, 3, 0]],
        "source_segments": [[1, 1, 1, 2, 2, 2, 2, 0]],
        "source_positions": [[0, 1, 2, 0, 1, 2, 3, 0]],
        "target_ids": [[2, 4, 2, 8, 9, 0, 0]],
        "target_segments": [[1, 1, 2, 2, 2, 0, 0]],
        "target_positions": [[0, 1, 0, 1, 2, 0, 0]],
    }
    logits = model({name: np.array(value, "int32") for name, value in packed.items()})
    close(logits[:, :2], model((np.array([[5, 6, 3]]), np.array([[2, 4]]))))
    close(logits[:, 2:5], model((np.array([[7, 8, 9, 3]]), np.array([[2, 8, 9]]))))


@pytest.mark.parametrize(
    ("preset", "pieces", "count"),
    [("base", 37000, 63_082_496), ("big", 37000, 214_245_376), ("tiny", 8000, 2_349_568)],
)
def test_parameter_counts(preset, pieces, count):
    with keras.StatelessScope(initialize_variables=False):
        assert Transformer.from_preset(preset, vocabulary_size=pieces).count_params() == count


def test_no_target_word_attends_to_a_later_one():
    words = ["<pad>", "<unk>", "<s>", "</s>", "I", "go", "home", "나는", "집에", "간다"]
    source, target = (
        np.array([[words.index(w) for w in text.split()]])
        for text in ("I go home </s>", "<s> 나는 집에 간다")
    )
    _, weights = Transformer(len(words), **SMALL)((source, target), return_attention_scores=True)
    assert len(weights["decoder"]) == 2
    for layer in map(array, weights["decoder"]):
        assert not np.triu(layer, 1).any()
        close(layer.sum(-1), np.ones((1, 4, 4)))


def test_a_deep_model_with_sides_that_differ_gives_finite_logits():
    model = Transformer(
        11, **SMALL | {"num_layers": 24}, num_decoder_layers=2, target_vocabulary_size=13
    )
    logits, weights = model((SOURCE, TARGET), return_attention_scores=True)
    assert (len(weights["encoder"]), len(weights["cross"]), logits.shape[-1]) == (24, 2, 13)
    assert np.isfinite(array(logits)).all()


def test_relative_positions_have_one_table_a_side():
    model = Transformer(11, **SMALL, positions="relative")
    assert sum(tuple(weight.shape) == (32, 4) for weight in model.weights) == 2


def test_mistakes_are_named():
    with pytest.raises(ValueError, match=r"'huge'"):
        Transformer.from_preset("huge", 11)
    with pytest.raises(ValueError, match=r"3 heads .* 16"):
        Transformer(11, **SMALL | {"num_heads": 3})
    with pytest.raises(ValueError, match=r"\(2, 6\) and \(1, 5\)"):
        Transformer(11, **SMALL)((SOURCE, TARGET[:1]))


def test_a_loss_that_ignores_another_id_than_the_models_padding_is_refused():
    model = Transformer(11, **SMALL, pad_id=10, end_id=0)
    with pytest.raises(ValueError, match="ignores id 0, but this model pads with 10"):
        model.compile("adam", LabelSmoothingLoss(ignore_class=0))
    model.compile("adam", LabelSmoothingLoss(ignore_class=10))


def test_an_activation_that_halves_the_width_is_refused():
    with pytest.raises(ValueError, match="swiglu, not glu"):
        Transformer(11, **SMALL, activation="glu")
