"""The sentences of Universal NER's English development set, with their spans in code points."""

import gzip

from tests.helpers import DATA


def entities(path=DATA / "entities" / "dev.iob2.gz"):
    sentences = []
    for line in gzip.decompress(path.read_bytes()).decode().split("\n"):
        if line.startswith("# text = "):
            text, spans, end = line.removeprefix("# text = "), [], 0
            sentences.append((text, spans))
        elif line[:1].isdigit():
            _, word, tag = line.split("\t")[:3]
            start = text.index(word, end)
            end = start + len(word)
            if tag != "O":
                spans.append((spans.pop()[0] if tag[0] == "I" else start, end, tag[2:]))
    return sentences
