"""Splitting for a SavedModel of release 0.1.0, whose graph takes each text as one sentence."""

import re

import tensorflow as tf

from keras_transformer.prose.pairs import sentence_pairs
from keras_transformer.prose.sentences import LANGUAGE_TOKEN
from keras_transformer.translation.batches import Row
from keras_transformer.translation.plans import Layout, Plan, by_parts, joined, lay_out


def plan_for_older(signature: str, rows: list[Row]) -> Plan:
    if signature == "score":
        return _plan_scores(rows)
    if "text" not in rows[0]:  # an alignment has a place for every word as it is
        return Plan(rows)
    languages, texts = zip(*(_language_token(row["text"]) for row in rows), strict=True)
    layouts, parts = list(lay_out(texts)), []
    for index, row in enumerate(rows):
        layouts[index], begun = _after_prefix(layouts[index], row.get("prefix", ""))
        own = [row | {"text": languages[index] + text} for text in layouts[index].sentences]
        if "prefix" in row:
            own = [part | {"prefix": "" if place else begun} for place, part in enumerate(own)]
        parts.append(own)
    return by_parts(parts, lambda index, results: joined(rows[index], layouts[index], results))


def _language_token(text: str) -> tuple[str, str]:
    end = token.end() if (token := re.match(LANGUAGE_TOKEN, text)) else 0
    return text[:end], text[end:]


def _after_prefix(layout: Layout, prefix: str) -> tuple[Layout, str]:
    """What is left to translate, and the start of its first sentence; see `prose/prefixes.py`."""
    if not prefix or not layout.sentences:
        return Layout(layout.sentences, [prefix + layout.gaps[0], *layout.gaps[1:]]), ""
    (given,) = lay_out([prefix + "A"])
    count = max(min(len(given.sentences), len(layout.sentences)) - 1, 0)
    finished = "".join(map(str.__add__, given.gaps[:count], given.sentences)) + given.gaps[count]
    finished = finished[: len(prefix)]
    first_gap = finished if finished.strip() else layout.gaps[0]
    rest = Layout(layout.sentences[count:], [first_gap, *layout.gaps[count + 1 :]])
    return rest, prefix[len(finished) :]


def _plan_scores(rows: list[Row]) -> Plan:
    languages, sources = zip(*(_language_token(row["source"]) for row in rows), strict=True)
    pairs = sentence_pairs(tf.constant(sources), tf.constant([row["target"] for row in rows]))
    parts: list[list[Row]] = [[] for _ in rows]
    for source, target, index in zip(*(values.numpy() for values in pairs), strict=True):
        parts[index].append({"source": languages[index].encode() + source, "target": target})
    return by_parts(parts, lambda _, results: {"score": sum(row["score"] for row in results)})
