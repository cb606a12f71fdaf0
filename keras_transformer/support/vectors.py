"""Small operations on the vectors that hold a value for every token of a batch."""

from typing import Any

import tensorflow as tf


def matches(strings: tf.Tensor, pattern: str) -> tf.Tensor:
    """Whether each string matches as a whole. A dot matches line breaks too."""
    return tf.strings.regex_full_match(strings, f"(?s:{pattern})")


def previous(values: tf.Tensor, first: Any) -> tf.Tensor:
    return tf.concat([[first], values], 0)[:-1]


def following(values: tf.Tensor, last: Any) -> tf.Tensor:
    return tf.concat([values, [last]], 0)[1:]


def places(mask: tf.Tensor) -> tf.Tensor:
    """The indices where a vector is true."""
    return tf.cast(tf.reshape(tf.where(mask), [-1]), tf.int32)


def running_count(mask: tf.Tensor) -> tf.Tensor:
    return tf.cumsum(tf.cast(mask, tf.int32))


def count_by(mask: tf.Tensor, groups: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """How many values of each of `size` groups are true."""
    return tf.math.unsorted_segment_sum(tf.cast(mask, tf.int32), groups, size)


def group_total(values: tf.Tensor, groups: tf.Tensor) -> tf.Tensor:
    """At each place, the sum of its group's values. `groups` ascends."""
    return tf.gather(tf.math.segment_sum(values, groups), groups)


def total_before(values: tf.Tensor, groups: tf.Tensor) -> tf.Tensor:
    """At each place, the sum of its group's earlier values, none negative. `groups` ascends."""
    before = tf.cumsum(values, exclusive=True)
    return before - tf.gather(tf.math.segment_min(before, groups), groups)


def occurrence(keys: tf.Tensor) -> tf.Tensor:
    """At each place, how many earlier places hold the same key."""
    ids = tf.unique(keys).idx
    order = _sorting(ids)
    counts = total_before(tf.ones_like(ids), tf.gather(ids, order))
    return tf.gather(counts, tf.math.invert_permutation(order))


def partners(
    keys: tf.Tensor, opens: tf.Tensor, closes: tf.Tensor, nests: tf.Tensor | bool = True
) -> tf.Tensor:
    """Where each bracket that `opens` is closed by one of its key, or -1.

    One that does not nest opens nothing while another of its key is open.
    """
    chosen = places(opens | closes)
    ids = tf.unique(tf.gather(keys, chosen)).idx
    chosen, ids = (tf.gather(x, _sorting(ids)) for x in (chosen, ids))
    flat, opens = (tf.gather(x, chosen) for x in (opens & tf.logical_not(nests), opens))
    counted = places(~(flat & previous(opens, False) & (ids == previous(ids, -1))))
    chosen, ids, opens = (tf.gather(x, counted) for x in (chosen, ids, opens))

    # Among the brackets of one depth, a pair stands side by side.
    depth = running_count(opens) - running_count(~opens) + tf.cast(~opens, tf.int32)
    chosen, ids, opens, depth = (tf.gather(x, _sorting(depth)) for x in (chosen, ids, opens, depth))
    paired = opens & ~following(opens, True) & (ids == following(ids, -1))
    found = tf.where(paired & (depth == following(depth, 0)), following(chosen, -1), -1)
    return tf.scatter_nd(chosen[:, None], found + 1, tf.shape(keys)) - 1


def _sorting(values: tf.Tensor) -> tf.Tensor:
    """The order that sorts them, and leaves equal ones as they stand."""
    return tf.math.top_k(-values, tf.size(values)).indices


def among(keys: tf.Tensor, others: tf.Tensor) -> tf.Tensor:
    """Whether each key is one of `others`."""
    return counts_in(keys, others) > 0


def counts_in(keys: tf.Tensor, others: tf.Tensor) -> tf.Tensor:
    """How often each key occurs in `others`."""
    ids, size = tf.unique(tf.concat([others, keys], 0)).idx, tf.size(others)
    return tf.gather(count_by(ids[:size] >= 0, ids[:size], tf.size(ids)), ids[size:])


def join_by(strings: tf.Tensor, groups: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    return tf.strings.unsorted_segment_join(strings, groups, size)


def cut_after(texts: tf.Tensor, pattern: str) -> tuple[tf.Tensor, tf.Tensor]:
    """Cut valid UTF-8 after every match. Returns the parts, and the row of each.

    Every text ends in a part that holds what follows its last match, which may be nothing.
    """
    cut = b"\xff"  # never a byte of UTF-8
    marked = tf.strings.regex_replace(texts, f"(?s:{pattern})", rb"\0" + cut)
    parts = tf.raw_ops.StringSplitV2(input=marked, sep=cut)
    return parts.values, tf.cast(parts.indices[:, 0], tf.int32)


def ranges(starts: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    """So many numbers from each start, one range after another."""
    return tf.raw_ops.RaggedRange(starts=starts, limits=starts + counts, deltas=1).rt_dense_values


def owners(counts: tf.Tensor) -> tf.Tensor:
    """Each index, as often as its count. `tf.repeat` needs memory for the largest count of each."""
    total = tf.reduce_sum(counts)
    ends = tf.math.unsorted_segment_sum(tf.ones_like(counts), tf.cumsum(counts), total + 1)
    return tf.cumsum(ends)[:total]
