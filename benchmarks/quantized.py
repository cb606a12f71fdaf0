"""What `quantize("int8")` costs a run's model in BLEU, on Multi30k's validation set."""

import argparse
from pathlib import Path

import harness
import keras
import sacrebleu

from keras_transformer import Tokenizer, Translator
from keras_transformer.data import multi30k

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run", type=Path)
parser.add_argument("--data-dir", type=Path, required=True)
arguments = parser.parse_args()

sources, references = zip(*multi30k.read(arguments.data_dir, "val"), strict=True)
tokenizer, rows = Tokenizer.load(arguments.run / "tokenizer.model"), []
for kind in ("float32", "int8"):
    model = keras.saving.load_model(arguments.run / "model.keras")
    if kind == "int8":
        model.quantize("int8")
    translations = Translator.from_model(model, tokenizer).translate(list(sources))
    megabytes = sum(weight.nbytes for weight in model.get_weights()) / 1e6
    bleu = sacrebleu.corpus_bleu(translations, [references]).score
    rows.append([kind, f"{bleu:.2f}", f"{megabytes:.1f}"])
harness.table(["Weights", "BLEU", "MB"], rows)
