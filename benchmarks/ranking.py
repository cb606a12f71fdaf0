"""How often `score` puts a Multi30k validation pair above one that is mismatched."""

import argparse
from pathlib import Path

import harness
import numpy as np

from keras_transformer import Translator
from keras_transformer.data import multi30k


def shares(translator, sources, references):
    """Each pair meets its neighbour's reference, the same by the character, and its source."""
    true = np.array(translator.score(sources, references))
    other_reference = np.array(translator.score(sources, np.roll(references, 1)))
    other_source = np.array(translator.score(np.roll(sources, 1), references))
    lengths = np.char.str_len(references)
    return (
        np.mean(true > other_reference),
        np.mean(true / lengths > other_reference / np.roll(lengths, 1)),
        np.mean(true > other_source),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--data-dir", type=Path)
    arguments = parser.parse_args()
    pairs = multi30k.read(arguments.data_dir or multi30k.download(), "val")
    sources, references = zip(*pairs, strict=True)
    rows = [
        [folder.name, *(f"{s:.1%}" for s in shares(Translator.load(folder), sources, references))]
        for folder in arguments.models
    ]
    harness.table(["Model", "Another reference", "The same, a character", "Another source"], rows)
