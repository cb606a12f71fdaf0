"""Putting tags and symbols back into a translation, beside the words that translate their own.

Marks are inserted one at a time, each inside its parent and outside its siblings. So the result
nests as the source did, however poor the alignment is.
"""

from typing import NamedTuple

import tensorflow as tf

from keras_transformer.prose.lexer import MARKS, POSITIONAL, Kind, is_kind
from keras_transformer.support.vectors import following, matches, places, previous, running_count

_INSIDE = 0.5  # a word goes inside an element if that explains more than this share of it
_NOWHERE = -1


class _Marks(NamedTuple):
    """A value for each of the source's tokens, of which only the marks' are used."""

    close: tf.Tensor  # the token that closes it; for a point, one that writes nothing
    parent: tf.Tensor
    holds: tf.Tensor  # (n, n) the words inside it
    anchor: tf.Tensor  # the token that it stands beside, if it holds no words
    before_anchor: tf.Tensor
    first: tf.Tensor  # whether it must open its parent, or close it
    last: tf.Tensor
    follows: tf.Tensor  # the point that it must come after, or 0


def put_back(
    kind: tf.Tensor, shown: tf.Tensor, written: tf.Tensor, words: tf.Tensor, affinity: tf.Tensor
) -> tf.Tensor:
    """The translation with the marks of one sentence's `n` tokens.

    Args:
        words: The translation, in `m` parts. Nothing is put before the first.
        affinity: `(m, n)`, the share of each part that each token explains.
    """
    kind, shown, written, affinity = _balanced(kind, shown, written, affinity)
    marks, written = _describe(kind, shown, written)
    count, size = tf.size(words), tf.size(kind)
    items = tf.concat([words, written], 0)  # the result is a sequence of these
    blank = tf.concat([matches(words, " *"), tf.zeros([size], tf.bool)], 0)
    is_stop = matches(words, "[.?!。？！]") & (following(words, "") == "")
    stop = tf.reduce_max(tf.where(is_stop, tf.range(count), -1))  # the sentence's last, if any
    # A mark that is in place explains itself, and the first part stands for the sentence's start.
    start = tf.one_hot([0], size)
    affinity = tf.concat([start, affinity[1:], 2 * tf.eye(size)], 0)

    def insert(step: tf.Tensor, order: tf.Tensor, owners: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """`owners` holds the element that the gap after each item of `order` lies in."""
        token = queue[step]
        mark = _Marks(*(tf.gather(values, token) for values in marks))
        weights, spaces = tf.gather(affinity, order), tf.gather(blank, order)
        weights = tf.where((spaces & (order > 0))[:, None], 0.0, weights)
        free = owners == mark.parent
        early = running_count(order == count + mark.follows) < tf.minimum(mark.follows, 1)
        late = running_count(order == stop) > 0
        opens, closes = _gaps(mark, weights, spaces, order >= count, free, early, late)
        inside = tf.fill([closes - opens + 1], token)
        gap_before = tf.where(mark.first & (written[token] == ""), _NOWHERE, mark.parent)
        gap_after = tf.where(mark.last & (written[mark.close] == ""), _NOWHERE, mark.parent)
        before, within, after = tf.split(order, [opens + 1, closes - opens, -1], num=3)
        order = tf.concat([before, [count + token], within, [count + mark.close], after], 0)
        owners = [owners[:opens], [gap_before], inside, [gap_after], owners[closes + 1 :]]
        return step + 1, order, tf.concat(owners, 0)

    # Those that hold words choose first. Token 0 is the root, which holds everything.
    waiting = is_kind(kind, Kind.OPEN, Kind.POINT) & (tf.range(size) > 0)
    full = tf.reduce_any(marks.holds, axis=1)
    queue = tf.concat([places(waiting & full), places(waiting & ~full)], 0)
    _, order, _ = tf.while_loop(
        lambda step, *_: step < tf.size(queue),
        insert,
        (0, tf.range(count), tf.zeros([count], tf.int32)),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None]), tf.TensorShape([None])),
    )
    order = tf.gather(order, places(tf.gather(items, order) != ""))
    as_space = tf.concat([tf.zeros([count], tf.bool), (kind == Kind.POINT) & (shown == " ")], 0)
    is_span = (kind == Kind.POINT) & ~matches(written, "[<&].*") & ~following(_joins(kind), False)
    apart = tf.concat([tf.zeros([count], tf.bool), is_span], 0)
    items, as_space, apart = (tf.gather(x, order) for x in (items, as_space, apart))
    return _join(items, order >= count, as_space, apart)


def _joins(kind: tf.Tensor) -> tf.Tensor:
    return is_kind(kind, Kind.WORD, Kind.NUMBER, Kind.TERM, Kind.PINNED, Kind.OPEN)


def _balanced(
    kind: tf.Tensor, shown: tf.Tensor, written: tf.Tensor, affinity: tf.Tensor
) -> tuple[tf.Tensor, ...]:
    """With an empty partner for each tag whose own is in another sentence, and a root."""
    depth = running_count(kind == Kind.OPEN) - running_count(kind == Kind.CLOSE)
    opens = 1 - tf.minimum(tf.reduce_min(depth), 0)
    closes = opens + depth[-1]
    kind = tf.concat(
        [tf.fill([opens], int(Kind.OPEN)), kind, tf.fill([closes], int(Kind.CLOSE))], 0
    )
    shown, written = (tf.pad(x, [[opens, closes]], constant_values="") for x in (shown, written))
    return kind, shown, written, tf.pad(affinity, [[0, 0], [opens, closes]])


def _describe(kind: tf.Tensor, shown: tf.Tensor, written: tf.Tensor) -> tuple[_Marks, tf.Tensor]:
    """Where each mark stands, and its text with the space that it brings along."""
    size = tf.size(kind)
    place, is_open, is_space = tf.range(size), kind == Kind.OPEN, kind == Kind.SPACE
    earlier, later = place < place[:, None], place > place[:, None]

    def last_before(wanted: tf.Tensor) -> tf.Tensor:
        return tf.reduce_max(tf.where(earlier & wanted, place, 0), axis=1)

    def first_after(wanted: tf.Tensor) -> tf.Tensor:
        return tf.reduce_min(tf.where(later & wanted, place, size - 1), axis=1)

    depth = running_count(is_open) - running_count(kind == Kind.CLOSE)
    at_its_level = depth == (depth - tf.cast(is_open, tf.int32))[:, None]
    close = tf.where(is_open, first_after(at_its_level), size - 1)
    is_word = ~matches(shown, " *")
    holds = is_open[:, None] & later & (place < close[:, None]) & is_word

    end = tf.where(is_open, close, place)
    after_space, before_space = (
        previous(is_space, False),
        tf.gather(following(is_space, False), end),
    )
    before_anchor = after_space & tf.gather(following(_joins(kind), False), end) & ~is_word
    anchor = tf.where(before_anchor, first_after(is_word), last_before(~is_space))
    anchor = tf.where(is_word, place, anchor)  # the model read this one, and left it out
    leads = tf.gather(is_open, anchor) & ~after_space
    # A currency sign stays with its number. Anything else that ends a sentence does so again.
    ends = ~tf.reduce_any(later & is_word, axis=1) & ~is_word & ~matches(written, r"\p{Sc}")
    # Points keep their order if no word parts them, or if a program fills them in by it.
    is_point = kind == Kind.POINT
    positional = is_point & matches(written, f".*(?:{POSITIONAL}).*")
    neighbour = last_before(is_point | (kind == Kind.WORD))
    neighbour = tf.where(tf.gather(is_point, neighbour), neighbour, 0)
    follows = tf.maximum(neighbour, tf.where(positional, last_before(positional), 0))
    begins = is_point & is_word & (follows == 0) & ~tf.reduce_any(earlier & is_word, axis=1)
    marks = _Marks(
        follows=follows,
        close=close,
        parent=last_before(is_open & at_its_level),
        holds=holds,
        anchor=anchor,
        before_anchor=before_anchor,
        first=(is_open & (written == "")) | begins,
        last=(is_open & (tf.gather(written, close) == "")) | (ends & (written != "")),
    )

    alone = is_kind(kind, *MARKS) & (kind != Kind.CLOSE) & ~tf.reduce_any(holds, axis=1)
    alone &= written != ""
    space_before = alone & ~before_anchor & (after_space | (is_word & ~begins))
    space_after = (kind == Kind.POINT) & leads & before_space
    return marks, tf.where(space_before, " ", "") + written + tf.where(space_after, " ", "")


def _gaps(
    mark: _Marks,
    weights: tf.Tensor,
    spaces: tf.Tensor,
    placed: tf.Tensor,
    free: tf.Tensor,
    early: tf.Tensor,
    late: tf.Tensor,
) -> tuple[tf.Tensor, tf.Tensor]:
    """The gaps, among the `free` ones, in which a mark opens and closes. Gap i follows item i.

    A point avoids the `early` ones, before the point that it follows, and those after the stop.
    """
    size = tf.size(free)
    gap = tf.range(size)
    first, last = places(free)[0], places(free)[-1]

    # The run of words that gains most, and that has no other mark in it.
    share = tf.reduce_sum(tf.where(mark.holds, weights, 0.0), axis=1)
    gained, crossed = tf.cumsum(tf.where(spaces, 0.0, share - _INSIDE)), running_count(placed)
    opens = tf.where(mark.first, gap == first, free & ~following(spaces, True))
    closes = tf.where(mark.last, gap == last, free & ~spaces)
    fits = opens[:, None] & closes & (gap[:, None] < gap) & (crossed[:, None] == crossed)
    gains = tf.where(fits, gained - gained[:, None], tf.float32.min)
    best = tf.argmax(tf.reshape(gains, [-1]), output_type=tf.int32)

    # With no words to hold, the gap nearest to its anchor.
    beside = tf.cast(tf.argmax(weights[:, mark.anchor]), tf.float32)
    beside += tf.where(mark.before_anchor, -1.25, 0.25)
    distances = tf.abs(tf.cast(gap, tf.float32) - beside)
    distances += tf.where(early, 2e4, 0.0) + tf.where(late, 1e4, 0.0)
    nearest = tf.argmin(tf.where(free, distances, tf.float32.max), output_type=tf.int32)
    nearest = tf.where(mark.first, first, tf.where(mark.last, last, nearest))

    wraps = tf.reduce_any(mark.holds) & tf.reduce_any(fits)
    return tf.where(wraps, best // size, nearest), tf.where(wraps, best % size, nearest)


def _join(items: tf.Tensor, is_mark: tf.Tensor, as_space: tf.Tensor, apart: tf.Tensor) -> tf.Tensor:
    """Leave out the model's space or full stop where a mark does that job.

    A span that stood `apart` from the next word still does.
    """
    touches = matches(items, ".*[^ ]") & following(matches(items, r"[\p{Lu}\p{Ll}\d].*"), False)
    items += tf.where(apart & touches & ~as_space, " ", "")
    stops = is_mark & matches(items, "[.?!…。？！]")
    replaced = (previous(as_space, False) & (items == " ")) | (
        following(stops, False) & (items == ".")
    )
    return tf.strings.reduce_join(tf.where(replaced & ~is_mark, "", items))
