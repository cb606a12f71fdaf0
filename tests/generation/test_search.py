import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from keras_transformer import beam_search
from keras_transformer.generation.candidates import best_candidates
from keras_transformer.generation.search import Limits, search
from keras_transformer.generation.shortlist import learn_lexicon
from keras_transformer.generation.steps import Following
from keras_transformer.models import RecurrentSeq2Seq, Transformer
from keras_transformer.models.adapters import adapt
from tests.helpers import SMALL, close, normal, scramble, softmax

END = 3


class Scripted:
    """A model that looks its logits up by position and last token."""

    pad_id, start_id, end_id = 0, 2, END

    def __init__(self, logits):
        self.logits = tf.constant(logits, tf.float32)  # (positions, V, V)

    def encode(self, source_ids):
        return source_ids

    def initial_state(self, memory, beam_size):
        return []

    def decode_step(self, token_ids, position, memory, state):
        return tf.gather(self.logits[position], token_ids), state


def penalty(length, alpha=0.6):
    return ((5 + length) / 6) ** alpha


@pytest.mark.parametrize(
    ("alpha", "ids", "score"), [(0, [4, END], -0.5978), (0.6, [5] * 8 + [END], -0.4803)]
)
def test_it_does_not_stop_before_a_longer_path_can_win(alpha, ids, score):
    logits = np.full((12, 6, 6), -40.0)
    logits[0, 2, [4, 5]] = np.log([0.55, 0.45])
    logits[1, 4, END] = logits[1:8, 5, 5] = logits[8, 5, END] = 0
    found, scores = beam_search(Scripted(logits), [[4]], length_penalty=alpha)
    assert found.numpy().tolist() == [ids]
    close(scores, [score], 1e-4)


@pytest.mark.parametrize(("beam_size", "first"), [(4, 4), (8, 5)])
def test_a_hypothesis_far_behind_is_dropped_unless_the_beam_is_wide(beam_size, first):
    logits = np.zeros((3, 40, 40))  # so whatever follows 4 costs 3.7 nats
    logits[0, 2], logits[1, 5, END] = -40, 40
    logits[0, 2, [4, 5]] = 0, -3
    ids, _ = beam_search(Scripted(logits), [[4]], beam_size=beam_size, max_length=2)
    assert ids[0, 0] == first


def test_an_early_end_does_not_push_out_a_path_that_wins_by_its_length():
    logits = np.full((20, 6, 6), -40.0)
    logits[:, :, 4] = logits[19, 4, END] = 0
    logits[1, 4, END], logits[19, 4, 4] = -2, -40
    logits[[0, 2, 3, 4], :, 0] = np.log([[20], [20], [10], [3]])  # what the pad id takes is lost
    assert beam_search(Scripted(logits), [[4]], max_length=20)[0].shape == (1, 20)


def test_a_wide_beam_equals_brute_force():
    logits = 2 * normal(4, 6, 6)
    log_probs = np.log(softmax(logits))
    paths = [(*p, END) for n in (1, 2, 3) for p in itertools.product([1, 4, 5], repeat=n)]
    paths += itertools.product([1, 4, 5], repeat=4)  # cut off by the cap
    scores = {
        path: log_probs[range(len(path)), (2, *path[:-1]), path].sum() / penalty(len(path))
        for path in paths
    }
    best = sorted(scores, key=scores.get, reverse=True)[:5]
    results = search(
        adapt(Scripted(logits)),
        tf.constant([[4]]),
        Limits(*map(tf.constant, ([120], [0.6], [4]))),
        num_results=5,
    )
    assert [tuple(ids[ids > 0]) for ids in results.ids.numpy()[0]] == best
    close(results.scores[0], [scores[path] for path in best])


def test_one_beam_is_greedy():
    logits, expected = normal(9, 6, 6, seed=3), [2]
    while expected[-1] != END and len(expected) <= 9:
        allowed = [1, 4, 5] + [END] * (len(expected) > 1)
        expected.append(max(allowed, key=logits[len(expected) - 1, expected[-1]].__getitem__))
    assert beam_search(Scripted(logits), [[4]], beam_size=1, max_length=9)[0].numpy().tolist() == [
        expected[1:]
    ]


def test_a_model_that_wants_to_end_says_something_and_one_that_never_ends_is_capped():
    eager, endless = np.zeros((2, 20, 6, 6))
    eager[..., END], endless[..., END] = 9, -40
    assert beam_search(Scripted(eager), [[4]])[0].shape == (1, 2)
    ids = beam_search(Scripted(endless), [[4], [4, 4, 4]])[0].numpy()
    assert (ids > 0).sum(axis=1).tolist() == [12, 16] and END not in ids


@pytest.mark.parametrize(
    "make",
    [
        lambda: Transformer(7, **SMALL | {"num_layers": 1}, sliding_window=3, positions="rotary"),
        lambda: RecurrentSeq2Seq(7, attention="dot", hidden_dim=6, embedding_dim=4),
    ],
    ids=["transformer", "recurrent"],
)
def test_scores_equal_rescoring_and_do_not_depend_on_the_batch(make):
    model, sources = scramble(make(), 0.3), [[4, 3], [5, 6, 4, 4, 1, 3], [6, 6, 3]]
    ids, scores = (x.numpy() for x in beam_search(model, sources))
    close(beam_search(model, sources[::-1])[1][::-1], scores)
    for source, row, score in zip(sources, ids, scores, strict=True):
        labels = row[row > 0]
        assert beam_search(model, [source])[0].numpy()[0].tolist() == labels.tolist()
        logits = model((np.array([source]), np.array([[2, *labels[:-1]]]))).numpy()[0]
        close(
            score,
            np.log(softmax(logits))[range(len(labels)), labels].sum() / penalty(len(labels)),
            1e-4,
        )


@given(st.integers(1, 4), st.integers(1, 300), st.integers(1, 9))
def test_searching_blocks_equals_sorting_everything(beams, size, count):
    so_far, following = normal(2, beams), normal(2, beams, size)
    rows = np.arange(2 * beams, dtype="int32")[::-1].reshape(2, beams)
    table = Following(following.reshape(-1, size)[::-1], rows)
    sums, parents, indices = (x.numpy() for x in best_candidates(so_far, table, count))
    everything = so_far[..., None] + following
    close(sums, -np.sort(-everything.reshape(2, -1))[:, :count])
    close(everything.reshape(-1, size)[parents, indices], sums)


def test_the_lexicon_finds_a_rare_pieces_translation():
    generator = np.random.default_rng(0)
    sources = [generator.choice(900, 6, replace=False) for _ in range(3000)]
    lexicon = learn_lexicon(((ids, 899 - ids[::-1]) for ids in sources), (900, 900))
    rare = np.setdiff1d(np.arange(900), lexicon.commonest)
    assert (lexicon.likely[899 - rare, 0] == rare).all()


@pytest.mark.parametrize(
    "options", [{"beam_size": 0}, {"length_penalty": -1}, {"max_length": 0}], ids=str
)
def test_impossible_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        beam_search(Scripted(np.zeros((1, 6, 6))), [[4]], **options)
