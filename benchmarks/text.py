"""Paragraphs, glossaries, markup and placeholders through a model's export, English to German.

Each figure stands beside a baseline, for which the same weights are exported with `prose=False`.
That export and all translations are kept in .work/text/, so delete that after changing the code.
"""

import argparse
import gettext
import gzip
import json
import random
import re
import statistics
import string
import time
import warnings
from collections import Counter
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

import harness
import sacrebleu
import sentencex
from caption_words import COMMONEST, SYNONYMS

from keras_transformer_cli import process

process.tune_for_translating()

from keras_transformer import Translator
from keras_transformer.data import multi30k
from keras_transformer.exporting import saved_model, signatures
from keras_transformer.translation.loading import LoadedModel, load_run, require
from keras_transformer.translation.runner import Runner

TAG = re.compile(r"</?\w+[^<>]*>")
BLOCKS = {"li", "ul", "p"}
PLACEHOLDER = re.compile(r"%(?:\d+\$)?[-+#0']*[\d*]*(?:\.[\d*]+)?(?:hh|ll|[hlLjzt])?[diouxXfgscp]")
CATALOGUES = [Path(f"/usr/share/locale/de/LC_MESSAGES/{name}.mo") for name in ("git", "coreutils")]
WORD, ARTICLE = re.compile(r"[\w-]+"), re.compile(r"ein(e[mnrs]?)?|d(er|ie|as|e[mns])")
UNKNOWN = "⁇"
TURN = 192  # sentences


def paragraphs():
    rows = read("wmt/paragraphs.jsonl.gz")
    sources, references = column(rows, "source"), column(rows, "reference")

    def bare(texts):
        outputs = signatures.call(loaded(True).signatures, "serving_default", {"text": texts})
        return [text.decode() for text in outputs["translation"]]

    split = [[part.strip() for part in sentencex.segment("en", text)] for text in sources]
    baseline = grouped(split, lambda texts: translated("whole", texts))
    systems = {"`serving_default`": kept("bare", sources, bare), "Split by sentencex": baseline}
    table = [
        [name, bleu(texts, references), sum(UNKNOWN in text for text in texts)]
        for name, texts in systems.items()
    ]
    harness.table([f"{len(rows)} paragraphs", "BLEU", "With an unknown piece"], table)


def newstest():
    sources, references = (read(f"wmt/newstest2014.{side}.gz") for side in ("en", "de"))
    texts = translated("prose", sources)
    international = sacrebleu.corpus_bleu(texts, [references], tokenize="intl").score
    table = [["Ours", bleu(texts, references), f"{international:.2f}"]]
    harness.table([f"{len(texts):,} of newstest2014", "BLEU", "BLEU, `intl` tokens"], table)


def terms():
    """Each sentence is given its own terms, as marks in its text, so that they share batches."""
    from keras_transformer.translation.glossary import Glossary

    rows = read("wmt/terms.jsonl.gz")
    sources, references = column(rows, "source"), column(rows, "reference")
    marked = [Glossary(row["terms"]).mark([row["source"]])[0] for row in rows]
    runner, sides = Runner(loaded(True)), {"With the glossary": marked, "Without": sources}
    runner.run("serving_default", [{"text": marked[0]}])

    def timed(texts):
        """Each translation, with an equal share of the CPU seconds."""
        start = time.process_time()
        results = runner.run("serving_default", [{"text": text} for text in texts])
        share = (time.process_time() - start) / len(texts)
        return [(row["translation"].decode(), share) for row in results]

    for end in range(TURN, len(rows), TURN):  # by turns, so that drift hits both alike
        for name, texts in sides.items():
            kept(name, texts[:end], timed)
    table = []
    for name, texts in sides.items():
        found, shares = zip(*kept(name, texts, timed), strict=True)
        used = [
            bool(re.search(rf"(?<!\w){re.escape(term)}(?!\w)", text))
            for row, text in zip(rows, found, strict=True)
            for term in row["terms"].values()
        ]
        table.append(
            [name, f"{statistics.mean(used):.1%}", bleu(found, references), f"{sum(shares):.0f}"]
        )
    harness.table([f"{len(rows)} sentences", "Terms used", "BLEU", "CPU seconds"], table)


def markup():
    """Segments with no tag would give both sides the same text, so only the others are scored."""
    rows = [row for row in read("markup/help.jsonl.gz", None) if TAG.search(row["source"])]
    rows = rows[: arguments.first]
    sources, references = column(rows, "source"), column(rows, "reference")
    ours, plain = translated("prose", sources), translated("prose", list(map(untagged, sources)))
    alone = grouped(list(map(spans, sources)), lambda texts: translated("prose", texts))
    same = sum(nesting(text) == nesting(source) for text, source in zip(ours, sources, strict=True))

    inside = [" ".join(spans(text)) for text in references]
    references = list(map(untagged, references))
    chrf = [
        f"{sacrebleu.corpus_chrf(texts, [inside]).score:.2f}"
        for texts in ([" ".join(spans(text)) for text in ours], alone)
    ]
    table = [
        ["Ours", same, bleu(list(map(untagged, ours)), references), chrf[0]],
        ["The untagged text; each span alone", "", bleu(plain, references), chrf[1]],
    ]
    header = [f"{len(rows)} segments with tags", "Well formed, same tags", "BLEU", "chrF in tags"]
    harness.table(header, table)


def messages():
    pairs = []
    for path in CATALOGUES:
        with path.open("rb") as file:
            catalogue = vars(gettext.GNUTranslations(file))["_catalog"]
        pairs += [
            pair
            for pair in catalogue.items()
            if isinstance(pair[0], str) and PLACEHOLDER.search(pair[0]) and len(pair[0]) < 400
        ]
    pairs = random.Random(0).sample(sorted(pairs), 1000)[: arguments.first]
    sources, references = map(list, zip(*pairs, strict=True))
    table = []
    for name, kind in {"Ours": "prose", "As they are": "whole"}.items():
        texts = translated(kind, sources)
        found = [
            (PLACEHOLDER.findall(a), PLACEHOLDER.findall(b))
            for a, b in zip(sources, texts, strict=True)
        ]
        kept_all, in_order = (
            sum(Counter(a) == Counter(b) for a, b in found),
            sum(a == b for a, b in found),
        )
        table.append([name, kept_all, in_order, bleu(texts, references)])
    harness.table(
        [f"{len(pairs):,} messages", "Keep their placeholders", "In order", "BLEU"], table
    )


def captions():
    """For the shipped model. The baseline is `--before`, an export of release 0.1.0, if given."""
    pairs = multi30k.read(arguments.data / "multi30k", "val")
    sources, references = map(list, zip(*pairs, strict=True))
    models = {"Ours": loaded(True)}
    models["Whole texts"] = LoadedModel(arguments.before) if arguments.before else loaded(False)

    def run(model, texts):
        return signatures.call(model.signatures, "serving_default", {"text": texts})["translation"]

    scores = {
        name: bleu(
            [
                t.decode()
                for i in range(0, len(sources), 32)
                for t in run(model, sources[i : i + 32])
            ],
            references,
        )
        for name, model in models.items()
    }
    samples = {name: [0.0] * 5 for name in models}
    for index, text in enumerate(sources[: arguments.first or 500]):
        for name, model in models.items():
            start = time.process_time()
            run(model, [text])
            samples[name][index % 5] += (
                (time.process_time() - start) * 5000 / (arguments.first or 500)
            )
    harness.report("One caption, CPU ms", samples, "Whole texts", digits=1, BLEU=scores)


def synonyms():
    """For the shipped model: the validation captions, with rare synonyms as the glossary."""
    captions = [pair[0] for pair in multi30k.read(arguments.data / "multi30k", "val")]
    rows = [(text, SYNONYMS.keys() & WORD.findall(text.lower())) for text in captions]
    sources, used = zip(*(row for row in rows if row[1]), strict=True)
    glossary = {word: term for word, (term, _) in SYNONYMS.items()}
    has_all = after_stop = gone = 0
    for text, words in zip(
        translator(True).translate(sources, glossary=glossary), used, strict=True
    ):
        terms, usual = map(set, zip(*(SYNONYMS[word] for word in words), strict=True))
        found = set(re.findall(r"\w+", text))
        has_all += terms <= found
        after_stop += bool(re.search(rf"[.!?] ?({'|'.join(terms)})\W*$", text))
        gone += not usual & found
    header = ["Captions", "Have every term", "A term after the stop", "The usual word is gone"]
    harness.table(header, [[len(sources), has_all, after_stop, gone]])


def fragments():
    """For the shipped model: words alone, and the validation captions in Title Case.

    The corpus aligns two words if the Dice coefficient of their sentences is at least 0.1.
    """
    english, german, together = Counter(), Counter(), Counter()
    for pair in multi30k.read(arguments.data / "multi30k", "train"):
        source, target = (set(WORD.findall(text.lower())) for text in pair)
        english.update(source), german.update(target)
        together.update((a, b) for a in source.intersection(COMMONEST) for b in target)

    def is_right(word, text):
        found = WORD.findall(text.lower())
        if len(found) == 2 and ARTICLE.fullmatch(found[0]):
            found = found[1:]
        return len(found) == 1 and 20 * together[word, *found] >= english[word] + german[found[0]]

    answers = dict(zip(COMMONEST, translator(True).translate(COMMONEST), strict=True))
    wrong = {word: text for word, text in answers.items() if not is_right(word, text)}
    sources, references = zip(*multi30k.read(arguments.data / "multi30k", "val"), strict=True)
    titles = translator(True).translate(list(map(string.capwords, sources)))
    row = [len(answers), len(answers) - len(wrong), bleu(titles, references)]
    harness.table(["Words", "Come back as one aligned word", "BLEU in Title Case"], [row])
    print("The others:", wrong)


def scaling():
    """For the shipped model: a text of captions, tags and placeholders, and ten times that."""
    lines = [pair[0] for pair in multi30k.read(arguments.data / "multi30k", "val")][:100]
    forms = "{} ", "{}\n\n", "<p>{} <b>See</b> {{name}} 🎉</p>", "\t{} "
    text = "".join(forms[index % 4].format(line) for index, line in enumerate(lines))
    model, samples = loaded(True), {"Once": [], "Ten times": []}
    for repeat in range(4):
        for name, times in zip(samples, (1, 10), strict=True):
            start = time.process_time()
            signatures.call(model.signatures, "serving_default", {"text": [text * times]})
            samples[name] += [time.process_time() - start] * bool(repeat)
    harness.report(f"{len(text):,} characters, CPU s", samples, "Once", digits=2)


def nesting(text):
    """Each element's path, or None if the text is not well-formed XML."""

    def paths(element, above):
        path = (*above, element.tag)
        return [path, *(inner for child in element for inner in paths(child, path))]

    try:
        return sorted(paths(ElementTree.fromstring(f"<root>{text}</root>"), ()))
    except ElementTree.ParseError:
        return None


def spans(text):
    """What the outermost inline tags hold."""
    found, depth, start = [], 0, 0
    for tag in TAG.finditer(text):
        if tag[0].strip("</>") in BLOCKS:
            continue
        depth += -1 if tag[0][1] == "/" else 1
        if tag[0][1] != "/" and depth == 1:
            start = tag.end()
        elif depth == 0:
            found.append(untagged(text[start : tag.start()]))
    return found


def untagged(text):
    return TAG.sub(lambda tag: "\n" * (tag[0].strip("</>") in BLOCKS), text).strip()


def grouped(groups, translate):
    results = iter(translate([text for group in groups for text in group]))
    return [" ".join(next(results) for _ in group) for group in groups]


def bleu(texts, references):
    return f"{sacrebleu.corpus_bleu(texts, [references]).score:.2f}"


def read(name, first="as asked"):
    with gzip.open(arguments.data / name, "rt", encoding="utf-8", newline="\n") as file:
        lines = [line.rstrip("\n") for line in file][: first and arguments.first]
    return list(map(json.loads, lines)) if ".jsonl" in name else lines


def column(rows, name):
    return [row[name] for row in rows]


def translated(kind, texts):
    return kept(kind, texts, lambda texts: translator(kind == "prose").translate(texts))


def kept(name, texts, translate):
    """`translate(texts)`. Only the texts that no earlier run has translated are searched."""
    path = work() / f"{name}.json"
    known = json.loads(path.read_text()) if path.exists() else {}
    if new := [text for text in dict.fromkeys(texts) if text not in known]:
        known |= zip(new, translate(new), strict=True)
        path.write_text(json.dumps(known))
    return [known[text] for text in texts]


def work():
    (folder := harness.WORK / "text" / arguments.model.name).mkdir(parents=True, exist_ok=True)
    return folder


@cache
def loaded(prose):
    if prose:
        return LoadedModel(require(arguments.model))
    if not (path := work() / "whole").exists():
        saved_model.save(load_run(arguments.model), path, prose=False)
    return LoadedModel(path)


def translator(prose):
    return Translator(loaded(prose))


if __name__ == "__main__":
    figures = paragraphs, terms, markup, messages, newstest, captions, synonyms, fragments, scaling
    figures = {figure.__name__: figure for figure in figures}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="Such as imported t5-small, or the shipped model.")
    parser.add_argument("figures", nargs="+", choices=figures)
    parser.add_argument("--data", type=Path, required=True, help="See docs/text.md.")
    parser.add_argument("--first", type=int, help="Use only so many items of each set.")
    parser.add_argument("--before", type=Path, help="An older export, to time captions against.")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", ".*cut at a length limit")  # BLEU accounts for those
    for name in arguments.figures:
        figures[name]()
