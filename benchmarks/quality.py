"""BLEU of trained runs on Multi30k English-German, decoded by their SavedModels."""

import argparse
import csv
import warnings
from pathlib import Path

import harness
import numpy as np
import sacrebleu
import sacremoses
from matplotlib.figure import Figure

from keras_transformer import Translator, runs
from keras_transformer.data import multi30k
from keras_transformer.evaluation import corpus_scores

LENGTHS = {"up to 8": 8, "9–11": 11, "12–14": 14, "15–18": 18, "19 or more": np.inf}


def tokenized_bleu(translations, references):
    """As papers on Multi30k score: lowercased, with Moses's punctuation and tokenisation."""
    normalizer, tokenizer = sacremoses.MosesPunctNormalizer("de"), sacremoses.MosesTokenizer("de")
    ours, theirs = (
        [tokenizer.tokenize(normalizer.normalize(text.lower()), return_str=True) for text in texts]
        for texts in (translations, references)
    )
    return sacrebleu.corpus_bleu(ours, [theirs], tokenize="none", force=True).score


def cost(folder):
    """Parameters, epochs and the seconds of each, if the folder is a run that trained."""
    if not (folder / "history.csv").exists():
        return ["", "", ""]
    with (folder / "history.csv").open() as file:
        seconds = [float(row["seconds"]) for row in csv.DictReader(file)]
    parameters = runs.RunFolder(folder).load().model.count_params()
    return [f"{parameters:,}", len(seconds), f"{sum(seconds):.0f} (fastest {min(seconds):.0f})"]


def chart(translations, sources, references, path):
    groups = np.searchsorted(list(LENGTHS.values()), [len(text.split()) for text in sources])
    members = [np.flatnonzero(groups == group) for group in range(len(LENGTHS))]
    labels = [f"{name}\n({len(rows)})" for name, rows in zip(LENGTHS, members, strict=True)]
    figure = Figure(figsize=(6.5, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, texts in translations.items():
        scores = [
            corpus_scores([texts[i] for i in rows], [references[i] for i in rows])["bleu"]
            for rows in members
        ]
        axes.plot(labels, scores, "o-", label=name)
    axes.set(xlabel="source words (sentences)", ylabel="cased BLEU", ylim=(0, None))
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--split", default="val", choices=["val", "test_2016_flickr"])
    parser.add_argument("--length-penalty", type=float, default=0.6)
    parser.add_argument("--chart", type=Path, help="Where to draw BLEU by source length.")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", ".*cut at a length limit")  # BLEU accounts for those
    pairs = multi30k.read(arguments.data_dir or multi30k.download(), arguments.split)
    sources, references = zip(*pairs, strict=True)
    translations, rows = {}, []
    for folder in arguments.models:
        texts = Translator.load(folder).translate(sources, length_penalty=arguments.length_penalty)
        translations[folder.name] = texts
        scores = corpus_scores(texts, references)
        figures = scores["bleu"], tokenized_bleu(texts, references), scores["chrf"]
        rows.append([folder.name, *(f"{figure:.2f}" for figure in figures), *cost(folder)])
    header = ["Model", "Cased BLEU", "Tokenised BLEU", "chrF", "Parameters", "Epochs", "Seconds"]
    harness.table(header, rows)
    if arguments.chart:
        chart(translations, sources, references, arguments.chart)
