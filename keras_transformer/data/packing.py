"""Which pairs share a row."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence

import numpy as np


def pack(
    lengths: np.ndarray, row_lengths: Sequence[int], *, share_rows: bool = True
) -> dict[int, list[list[int]]]:
    """For each row length in use, its rows: lists of the pairs that fit in it together.

    `lengths` is `(pairs, 2)`, the source's and the target's. A row starts with the longest pair
    left, is of the shortest length that holds it, and then takes the largest pair that still fits
    until none does. That fills about 96% of the rows on Multi30k.
    """
    waiting: dict[tuple[int, int], list[int]] = defaultdict(list)
    for pair, (source, target) in enumerate(lengths.tolist()):
        waiting[source, target].append(pair)
    size = np.zeros((lengths.max(initial=0) + 1,) * 2, np.int32)  # 0 where no such pair waits
    size[lengths[:, 0], lengths[:, 1]] = lengths.sum(axis=1)

    rows = defaultdict(list)
    for longest in sorted(waiting, key=max, reverse=True):
        row_length = row_lengths[bisect_left(row_lengths, max(longest))]
        while waiting[longest]:
            row, (source, target), source_room, target_room = [], longest, row_length, row_length
            while source:
                row.append(waiting[source, target].pop())
                if not waiting[source, target]:
                    size[source, target] = 0
                source_room, target_room = source_room - source, target_room - target
                fitting = size[: source_room + 1, : target_room + 1] if share_rows else size[:1, :1]
                source, target = divmod(int(fitting.argmax()), fitting.shape[1])
            rows[row_length].append(row)
    return rows
