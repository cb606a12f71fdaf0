import keras
import numpy as np
import pytest

from keras_transformer import generate
from keras_transformer.layers import DecoderBlock, PositionalEncoding, TokenEmbedding
from keras_transformer.models import LanguageModel, RecurrentSeq2Seq, Transformer
from tests.helpers import SMALL, array, close, scramble, softmax, tensor
from tests.models import own
from tests.models.own import END, SIZE, SOURCES, START, WIDTH

PROMPTS = [[2], [2, 5, 6, 4, 7], [2, 9, 6]]
LOGITS = np.array([0.3, 2.0, -1.0, 1.2, 0.0, 1.7, -0.4], "float32")


def sequential(*middle, learned_length=None):
    layers = [TokenEmbedding(SIZE, WIDTH), PositionalEncoding(learned_length=learned_length)]
    return own.lively(
        keras.Sequential([own.ids_input(), *layers, *middle, keras.layers.Dense(SIZE)])
    )


def subclass():
    model = own.Subclass()
    model((np.array([[4, 3]]), np.array([[2]])))
    return own.lively(model)


def recurrent():
    """It never draws a pad, after which a full pass has no logits to compare with."""
    model = scramble(RecurrentSeq2Seq(SIZE, hidden_dim=6, embedding_dim=4), 0.4)
    table = model.embedding.embeddings
    table.assign(array(table) * (np.arange(SIZE) > 0)[:, None])
    return model


LANGUAGE_MODELS = {
    "ours": lambda: scramble(
        LanguageModel(SIZE, **SMALL | {"num_layers": 1}, positions="rotary"), 0.5
    ),
    "sequential": lambda: sequential(DecoderBlock(12, 2)),
    "gru": lambda: sequential(keras.layers.GRU(WIDTH, return_sequences=True)),
}
TRANSLATORS = {
    "transformer": lambda: scramble(Transformer(SIZE, **SMALL | {"num_layers": 1}), 0.4),
    "recurrent": recurrent,
    "functional": own.functional,
    "subclass": subclass,
}


def cases(models):
    """A user's model is tried on several shapes first, each of which JAX compiles op by op."""
    slow = {"gru", "functional", "subclass"}
    return [pytest.param(name, marks=[pytest.mark.slow] * (name in slow)) for name in models]


@pytest.fixture(scope="module")
def constant():
    """A language model whose next id has `LOGITS`, whatever came before."""
    table = keras.layers.Embedding(7, 7, weights=[np.tile(LOGITS, (7, 1))])
    return keras.Sequential([own.ids_input(), table])


@pytest.mark.parametrize("name", cases(LANGUAGE_MODELS))
@pytest.mark.filterwarnings("ignore:Layer .gru")
@pytest.mark.thorough
def test_greedy_prompts_alone_and_together_equal_repeated_full_passes(name):
    model = LANGUAGE_MODELS[name]()
    expected = [own.greedy(model, prompt, 5) for prompt in PROMPTS]
    assert len({id_ for row in expected for id_ in row}) > 1
    sides = [keras.utils.pad_sequences(PROMPTS, padding=side) for side in ("pre", "post")]
    for prompts in PROMPTS, *sides:
        assert own.rows(generate(model, prompts, max_length=5, temperature=0)) == expected
    assert own.rows(generate(model, PROMPTS[2:], max_length=5, temperature=0)) == expected[2:]


@pytest.mark.parametrize("name", cases(TRANSLATORS))
def test_greedy_targets_equal_repeated_full_passes(name):
    model = TRANSLATORS[name]()
    expected = [
        own.greedy(lambda ids, source=source: model((np.array([source]), ids)), [START], 4)
        for source in SOURCES
    ]
    assert own.rows(generate(model, SOURCES, max_length=4, temperature=0)) == expected


def test_a_pad_that_is_drawn_is_hidden_as_in_a_full_pass():
    model = scramble(Transformer(SIZE, **SMALL | {"num_layers": 1}), 0.4)
    source, target = np.array([[4, 5, 3]]), np.array([[START, 6, 0, 7]], "int32")
    memory = model.encode(tensor(source))
    state = model.fixed_state(memory, 4)
    for position, ids in enumerate(target.T):
        logits, state = model.decode_step(tensor(ids[None]), position, memory, state)
        close(logits[:, 0], model((source, target))[:, position], 1e-4)


def exact(temperature=1.0, top_k=7, top_p=1.0):
    order = np.argsort(-LOGITS)[:top_k]
    kept = softmax(LOGITS[order] / temperature)
    kept[kept.cumsum() - kept >= top_p] = 0
    return np.bincount(order, kept / kept.sum(), 7)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 0.5},
        {"temperature": 3.0},
        {"top_k": 1},
        {"top_k": 3},
        {"top_k": 100},
        {"top_p": 0.8},
        {"top_p": 1e-6},
        {"temperature": 2.0, "top_k": 5, "top_p": 0.7},
    ],
    ids=str,
)
def test_frequencies_match_the_exact_distribution(constant, options):
    ids = array(generate(constant, [[2]] * 1000, max_length=20, seed=0, end_id=None, **options))
    expected = exact(**options)
    frequencies = np.bincount(ids.ravel(), minlength=7) / 20_000
    assert (np.abs(frequencies - expected) <= 4 * np.sqrt(expected * (1 - expected) / 20_000)).all()
    chance = np.square(expected).sum()  # of two independent draws agreeing
    for same in ids[1:] == ids[:-1], ids[:, 1:] == ids[:, :-1]:
        assert abs(same.mean() - chance) < 0.015


def test_a_seed_repeats_and_a_row_is_padded_after_its_end(constant):
    def draw(**options):
        return array(generate(constant, [[2]] * 1000, max_length=20, top_k=3, pad_id=0, **options))

    ids = draw(seed=1)
    assert (ids == draw(seed=1)).all() and (ids != draw(seed=2)).any() and (draw() != draw()).any()
    after_end = np.cumsum(ids == END, axis=1) > (ids == END)
    assert ((ids == 0) == after_end).all() and after_end.any()
    assert draw(temperature=0, end_id=1).tolist() == [[1]] * 1000


def test_other_prompts_options_and_weights_need_no_new_program():
    class Counting(keras.layers.Dense):
        calls = 0

        def call(self, x):
            Counting.calls += 1
            return super().call(x)

    model = sequential(Counting(WIDTH))
    generate(model, PROMPTS, max_length=3)
    Counting.calls = 0
    model.layers[-1].bias.assign(50.0 * (np.arange(SIZE) == 5))
    ids = generate(model, [[2] * 20] * 4, max_length=30, temperature=0.5, top_k=2, top_p=0.9)
    assert array(ids).tolist() == [[5] * 30] * 4
    assert Counting.calls == 0 or keras.backend.backend() == "torch"


@pytest.mark.slow
def test_learned_positions_are_used_to_the_last_and_no_further():
    model = sequential(DecoderBlock(12, 2), learned_length=7)
    ids = generate(model, PROMPTS, max_length=3, temperature=0, end_id=None)
    assert array(ids).tolist() == [own.greedy(model, prompt, 3, None) for prompt in PROMPTS]
    with pytest.raises(ValueError, match=r"Prompt 1 has 5 ids.*at most 3, not 4"):
        generate(model, PROMPTS, max_length=4)


@pytest.mark.parametrize(
    ("prompts", "options", "message"),
    [
        ([[2], []], {}, "Prompt 1 is empty"),
        ([[2, 7]], {}, "holds 7"),
        ([[2]], {"temperature": -1}, "temperature"),
        ([[2]], {"temperature": float("nan")}, "temperature"),
        ([[2]], {"top_k": -1}, "top_k"),
        ([[2]], {"top_p": 0}, "top_p"),
        ([[2]], {"max_length": 0}, "max_length"),
        ([[2]], {"seed": "a"}, "seed"),
    ],
)
def test_what_cannot_be_drawn_is_named(constant, prompts, options, message):
    with pytest.raises(ValueError, match=message):
        generate(constant, prompts, **{"max_length": 2, **options})


def test_weights_that_are_not_numbers_are_refused():
    table = keras.layers.Embedding(7, 7, weights=[np.full((7, 7), np.nan)])
    with pytest.raises(ValueError, match="NaN"):
        generate(keras.Sequential([own.ids_input(), table]), [[2]], max_length=2)
