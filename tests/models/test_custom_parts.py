"""A user's part at each seam gives one result: eagerly, from the cache, reloaded and exported."""

import keras
import numpy as np
import pytest
from keras import ops

from keras_transformer import attention_scores, generate, layers
from keras_transformer.models import LanguageModel, Transformer
from keras_transformer.models.adapters import adapt
from tests.helpers import array, close, gradient, normal, scramble, tensor
from tests.models import own
from tests.models.checks import SOURCE, TARGET, check_cached_decoding
from tests.models.own import SIZE

register = keras.saving.register_keras_serializable("custom")
SIZES = {"num_layers": 1, "hidden_dim": 8, "num_heads": 2, "intermediate_dim": 6, "dropout": 0.0}
X, REAL = normal(2, 5, 8), np.array([[0, 1, 1, 1, 0], [1] * 5], bool)


@register
class Gated(keras.Layer):
    per_token = True

    def __init__(self, units):
        super().__init__()
        self.gate, self.inner = keras.layers.Dense(1, "sigmoid"), layers.FeedForward(units)

    def build(self, shape):
        self.gate.build(shape), self.inner.build(shape)

    def call(self, x):
        return ops.einsum("btd,bte->btd", self.inner(x), self.gate(x))


@register
class Halved(keras.Layer):
    per_token = True

    def call(self, x):
        return x / 2

    def compute_mask(self, x, mask=None):
        return mask


@register
class Sloped(layers.MultiHeadAttention):
    def __init__(self, num_heads, slope=1.0, **kwargs):
        super().__init__(num_heads, **kwargs)
        self.slope = slope

    def position_bias(self, distances):
        return -self.slope * ops.abs(distances) * np.arange(1, 3, dtype="float32")[:, None, None]


@register
class Mixed(layers.DecoderBlock):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.mix = keras.layers.Dense(8, "tanh")

    def forward(self, x, context, cache=None):
        y, cache = super().forward(x, context, cache)
        return y + self.mix(x), cache


@register
class Convolving(layers.DecoderBlock):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.convolution = keras.layers.Conv1D(8, 2, padding="causal")

    def forward(self, x, context, cache=None):
        return super().forward(x + context.apply(self.convolution, x), context, cache)


@register
class Doubled(layers.DecoderBlock):
    def call(self, *args, **kwargs):
        return 2 * super().call(*args, **kwargs)


@register
class Renamed(layers.DecoderBlock):
    def call(self, x, encoded=None):
        return ops.tanh(super().call(x, encoded))


@register
class Negated(layers.MultiHeadAttention):
    def call(self, query, value, **kwargs):
        return -super().call(query, value, **kwargs)


@register
class Plain(layers.Decoder):
    pass


# The options for a stack, and whether they keep the cache.
SEAMS = {
    "per-token network": (lambda: {"feed_forward": Gated(5)}, True),
    "convolution": (lambda: {"feed_forward": keras.layers.Conv1D(8, 3, padding="causal")}, False),
    "position bias": (lambda: {"attention": Sloped(2, 0.5), "positions": "rotary"}, True),
    "attention's call": (lambda: {"attention": Negated(2, 3)}, False),
    "Keras's attention": (lambda: {"attention": keras.layers.MultiHeadAttention(2, 3)}, False),
    "block's forward": (lambda: {"block": Mixed(7, 2, feed_forward=Gated(3))}, True),
    "block's call": (lambda: {"block": Doubled(7, 2)}, False),
    "block's own signature": (lambda: {"block": Renamed(7, 2)}, False),
}
every_seam = pytest.mark.parametrize("seam", SEAMS)


def wired(**options):
    inputs, embedding = (own.ids_input(), own.ids_input()), layers.TokenEmbedding(SIZE, 8)
    memory = layers.Encoder(1, 6, 2, positions="sinusoidal")(embedding(inputs[0]))
    x = Plain(2, 6, 2, **{"positions": "sinusoidal"} | options)(embedding(inputs[1]), memory)
    return keras.Model(inputs, embedding.logits(x + Halved()(x)))


def reloaded(model, folder):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras", safe_mode=True)


@every_seam
def test_the_cache_and_a_file_give_the_eager_result(seam, tmp_path):
    model = scramble(Transformer(SIZE, **SIZES, **SEAMS[seam][0]()), 0.3)
    check_cached_decoding(model, 1e-4)
    close(reloaded(model, tmp_path)((SOURCE, TARGET)), model((SOURCE, TARGET)))
    close(
        model((SOURCE[:1], np.pad(TARGET[:1], [(0, 0), (2, 1)])))[:, 2:-1],
        model((SOURCE[:1, :4], TARGET[:1])),
        1e-4,
    )
    assert model.decoder.has_cache == SEAMS[seam][1]
    assert "decoder/block_0/self_attention" in attention_scores(model, (SOURCE, TARGET))


@every_seam
def test_a_prompt_and_a_step_give_the_call_from_either_cache(seam):
    decoder, first = layers.Decoder(1, 6, 2, **SEAMS[seam][0]()), np.array([-1, 0], "int32")
    decoder.build(X.shape)
    expected = array(scramble(decoder)(X[:, :4], mask=REAL[:, :4]))
    for length in (None, 5):
        prompt, cache = decoder.decode_step(X[:, :3], first, decoder.empty_cache(2, length))
        close(prompt, expected[:, :3])
        close(decoder.decode_step(X[:, 3], first + 3, cache)[0], expected[:, 3])


@pytest.mark.slow
@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="exports need TensorFlow")
@pytest.mark.parametrize("seam", SEAMS)
def test_generate_beam_search_and_the_saved_model_give_it_too(seam, tmp_path):
    import tensorflow as tf

    from keras_transformer import Tokenizer, beam_search, export

    make = wired if list(SEAMS).index(seam) % 2 else lambda **x: Transformer(SIZE, **SIZES, **x)
    model = reloaded(scramble(make(**SEAMS[seam][0]()), 0.3), tmp_path)
    assert adapt(model).has_cache == SEAMS[seam][1]
    words = keras.layers.TextVectorization(vocabulary=["sos", "eos", *"abcdefg"])
    tokenizer = Tokenizer.from_keras(words, start="sos", end="eos")
    source = np.array([tokenizer.encode("a b c")])

    def score(labels):
        return own.log_probability(model((source, np.array([[2, *labels[:-1]]]))), labels)

    greedy = own.greedy(lambda target: model((source, target)), [2], 4)
    assert own.rows(generate(model, source, max_length=4, temperature=0)) == [greedy]
    ids, scores = beam_search(model, source, length_penalty=0, max_length=4)
    close(scores[0], score(own.rows(ids)[0]), 1e-4)
    export(model, tokenizer, tmp_path / "served")
    loaded = tf.saved_model.load(tmp_path / "served")
    options = {
        "beam_size": 2,
        "length_penalty": 0.0,
        "max_length": 4,
        "prefix": "",
        "shortlist": False,
    }
    found = loaded.signatures["translate"](
        **{k: tf.constant([v]) for k, v in (options | {"text": "a b c"}).items()}
    )
    close(
        found["score"][0],
        score(tokenizer.encode(found["translation"].numpy()[0].decode())[:4]),
        1e-4,
    )


class Shifting(layers.DecoderBlock):
    """It reaches further than any trial of values would."""

    def forward(self, x, context, cache=None):
        earlier = ops.pad(context.layout.spread(x), [[0, 0], [16, 0], [0, 0]])[:, :-16]
        return super().forward(x + context.layout.gather(earlier), context, cache)


class Twice(layers.DecoderBlock):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.local = layers.MultiHeadAttention(2, sliding_window=2)
        self.gate = self.add_weight((), "ones")

    def forward(self, x, context, cache=None):
        return super().forward(x + self.gate * context.attend(self.local, x)[0], context, cache)


@pytest.mark.parametrize("block", [Convolving, Shifting, Twice])
def test_a_forward_that_reads_earlier_tokens_is_decoded_by_full_passes(block):
    model = scramble(LanguageModel(SIZE, **SIZES, block=block(6, 2)), 0.3)
    ids = np.random.default_rng(0).integers(4, SIZE, (1, 19), "int32")
    _, cache = model.next_logits(ids[:, :18], 0, model.empty_cache(1))
    close(model.next_logits(ids[:, 18:], 18, cache)[0], array(model(ids))[:, -1], 1e-4)
    assert not adapt(model).has_cache


class Balanced(keras.Layer):
    per_token = True

    def call(self, x):
        self.add_loss(ops.mean(ops.square(x)))
        return x


class Wrapping(keras.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.block = layers.EncoderBlock(6, 2)

    def call(self, x, **kwargs):
        return self.block(x * 2, **kwargs)


def test_a_part_cannot_lose_the_mask_or_see_the_future_in_silence():
    decoder, changed = layers.Decoder(1, block=Wrapping()), X + (np.arange(5) == 4)[:, None] * X
    close(decoder(changed)[:, :4], decoder(X)[:, :4])
    with pytest.raises(ValueError, match="could attend to padding"):
        decoder(X, mask=REAL)
    with pytest.raises(ValueError, match="sees later tokens"):
        layers.DecoderBlock(6, 2, feed_forward=keras.layers.Conv1D(8, 3, padding="same"))(X)
    with pytest.raises(ValueError, match="must keep the width, 8"):
        layers.DecoderBlock(6, 2, feed_forward=keras.layers.Dense(1))(X)


@pytest.mark.usefixtures("no_collecting")
@pytest.mark.filterwarnings("ignore:.*were skipped")
def test_keras_attention_is_adapted_and_quantised_as_a_part(tmp_path):
    stack = layers.Encoder(1, 6, attention=keras.layers.MultiHeadAttention(2, 4))
    model = keras.Sequential([keras.Input((None, 8)), stack])
    model.quantize("int8")
    close(reloaded(model, tmp_path)(X), model(X))


@pytest.mark.thorough
@pytest.mark.parametrize("seam", ["per-token network", "block's forward", "block's call", "loss"])
def test_it_trains_alike_with_gradient_checkpointing(seam):
    weights = []
    for mode in (None, "full"):
        keras.utils.set_random_seed(0)
        with keras.RematScope(mode):
            parts = SEAMS[seam][0]() if seam in SEAMS else {"feed_forward": Balanced()}
            model = LanguageModel(SIZE, **SIZES | {"dropout": 0.2}, **parts)
        before = model.get_weights()
        model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(True), run_eagerly=True)
        model.train_on_batch(SOURCE, SOURCE[:, ::-1].copy())
        weights.append(model.get_weights())
    assert not any(
        np.array_equal(a, b) for a, b in zip(before, weights[1], strict=True) if a.ndim == 2
    )
    for plain, recomputed in zip(*weights, strict=True):
        close(recomputed, plain)


def test_a_prototype_keeps_its_sizes_follows_other_options_and_starts_anew_in_each_block():
    seeded = layers.FeedForward(3, kernel_initializer=keras.initializers.HeNormal(seed=1))
    options = {"positions": "rotary", "activation": "gelu", "dtype": "mixed_bfloat16"}
    stack = layers.Encoder(2, 6, 4, attention=Sloped(2, 0.5), feed_forward=seeded, **options)
    stack = layers.Encoder.from_config(stack.get_config())
    stack.build(X.shape)
    attention, networks = stack.blocks[1].self_attention, [x.feed_forward for x in stack.blocks]
    assert (attention.num_heads, attention.slope, attention.positions) == (2, 0.5, "rotary")
    assert (networks[0].intermediate_dim, networks[0].activation) == (3, "gelu")
    assert attention.compute_dtype == "bfloat16" and not seeded.built
    assert not np.allclose(*(array(network.expand.kernel) for network in networks))
    assert layers.Encoder(1, block=layers.EncoderBlock(6, 2, normalize_first=True)).norm is not None
    with pytest.raises(ValueError, match="`positions` cannot be handed"):
        layers.EncoderBlock(
            6, 2, attention=keras.layers.MultiHeadAttention(2, 4), positions="rotary"
        )


@pytest.mark.parametrize(
    "network", [lambda: Gated(6), lambda: layers.FeedForward(6, activation="tanh")]
)
def test_a_part_that_was_assigned_later_is_refused_on_saving(network, tmp_path):
    decoder = layers.Decoder(2, 6, 2, name="decoder")
    decoder.blocks[1].feed_forward = network()
    model = keras.Sequential([keras.Input((None, 8)), decoder])
    with pytest.raises(ValueError, match=r"`decoder.blocks.1.feed_forward` was replaced"):
        model.save(tmp_path / "model.keras")


def test_a_part_that_reads_other_tokens_is_refused_packed_rows():
    block = layers.EncoderBlock(num_heads=2, feed_forward=keras.layers.Conv1D(8, 3, padding="same"))
    with pytest.raises(ValueError, match="packed=False"):
        block(X, segment_ids=np.array([[0, 0, 1, 1, 1]] * 2))


def test_a_blocks_activity_loss_counts_inside_a_stack():
    block = layers.EncoderBlock(6, 2, activity_regularizer=keras.regularizers.L1(1.0))
    stack = layers.Encoder(1, block=block)
    outputs = array(stack(X, mask=REAL))
    close(sum(stack.losses), np.abs(outputs).sum() / 2, 1e-4)


def test_a_bias_is_added_to_the_scores_and_has_a_gradient():
    bias, stack = normal(2, 2, 5, 5), layers.Encoder(1, 6, 2)
    plain, biased = (
        np.log(array(stack(X, attention_bias=x, return_attention_scores=True)[1][0]))
        for x in (None, bias)
    )
    close((biased - plain - bias).std(axis=-1), np.zeros((2, 2, 5)))
    close(stack(X, attention_bias=bias[:, 0]), stack(X, attention_bias=bias[:, :1]))
    assert gradient(lambda x: ops.sum(stack(X, attention_bias=x)[..., 0]), bias).any()


def test_a_bias_by_distance_equals_that_bias_as_an_argument_also_in_chunks(monkeypatch):
    sloped, plain = Sloped(2, 0.5), layers.MultiHeadAttention(2)
    distances = np.abs(np.subtract.outer(np.arange(5), np.arange(5))).astype("float32")
    expected = plain(X, X, attention_bias=tensor(-0.5 * distances * np.float32([[[[1]], [[2]]]])))
    sloped.build(X.shape, X.shape)
    sloped.set_weights(plain.get_weights())
    close(sloped(X, X), expected)
    monkeypatch.setattr("keras_transformer.layers.kernels.attention.MOST_SCORES", 4)
    monkeypatch.setattr("keras_transformer.layers.kernels.chunks.CHUNK_SIZE", 2)
    close(sloped(X, X), expected)
