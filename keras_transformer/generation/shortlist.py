"""A lexical shortlist: the target pieces that a batch's source pieces make likely."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_transformer.data.word_alignment import enough_of, learn_translations
from keras_transformer.generation.candidates import BLOCK

_PER_SOURCE_PIECE = 30
_COMMONEST = 500


class Lexicon(NamedTuple):
    likely: np.ndarray  # (source vocabulary, N) target ids
    commonest: np.ndarray  # target ids that are always scored


def learn_lexicon(
    pairs: Iterable[tuple[np.ndarray, np.ndarray]], sizes: tuple[int, int]
) -> Lexicon:
    """Rank the target ids for each source id, by how likely they are to translate it."""
    pairs = enough_of(pairs)
    source_id, target_id, probability, _ = learn_translations(pairs)
    frequency = np.bincount(np.concatenate([target for _, target in pairs]), minlength=sizes[1])
    commonest = np.argsort(-frequency, kind="stable")[:_COMMONEST].astype(np.int32)
    probability[np.isin(target_id, commonest)] = 0  # those need no place here
    order = np.lexsort((-probability, source_id))
    rank = np.arange(len(order)) - np.searchsorted(source_id, source_id)
    kept = rank < _PER_SOURCE_PIECE
    likely = np.full((sizes[0], _PER_SOURCE_PIECE), commonest[0], np.int32)
    likely[source_id[kept], rank[kept]] = target_id[order[kept]]
    return Lexicon(likely, commonest)


def shortlisted_ids(
    lexicon: Lexicon, source_ids: tf.Tensor, size: int, copy: bool, extra: tf.Tensor | None = None
) -> tf.Tensor:
    """The sorted target ids to score, `extra` among them.

    With a shared vocabulary, `copy` lets names through.
    """
    parts = [tf.gather(lexicon.likely, source_ids), lexicon.commonest, *[source_ids] * copy]
    parts += [] if extra is None else [extra]
    ids = tf.concat([tf.reshape(part, [-1]) for part in parts], axis=0)
    listed = tf.math.bincount(ids, minlength=size, maxlength=size) > 0
    # A few more fill the search's last block, which spares it a copy of the logits at every step.
    spare = -tf.math.count_nonzero(listed, dtype=tf.int32) % BLOCK
    listed |= tf.cumsum(tf.cast(~listed, tf.int32)) <= spare
    return tf.cast(tf.where(listed)[:, 0], tf.int32)
