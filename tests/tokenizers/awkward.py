"""Texts that tokenizers disagree on."""

import gzip
import json
import random

from tests.helpers import DATA

_PARTS = [
    *[
        "the",
        "Dog",
        "runs",
        "don't",
        "I'M",
        "we'll",
        "'S",
        "1234",
        "3.14",
        "naïve",
        "Straße",
        "İstanbul",
        "ΣΊΣΥΦΟΣ",
        "привет",
    ],
    *[
        "中文",
        "日本語",
        "ｶﾞ",
        "한국어",
        "한",
        "العربية",
        "हिन्दी",
        "น้ำ",
        "é",
        "ạ̈",
        "ﬁ",
        "½",
        "m²",
        "Ⅷ",
        "①",
        "™",
    ],
    *[
        "🐕",
        "👩\u200d👩\u200d👧",
        "👍🏽",
        "🇩🇪",
        "❤️",
        "€",
        "“",
        "’",
        "—",
        "…",
        "¿",
        "«",
        "##",
        "▁",
        "Ġ",
        "_",
        "\\",
        "<b>",
        "a.b/c?d=1",
        "𝐀",
    ],
    *" \t\n\r\x00\x01\x1c\x7f\x85\xa0\xad\u2003\u200b\u2028\u3000\ufeff\ufffd\ue000\u0301",
    *[" "] * 25,
    *["  ", "\n\n", "\r\n", " \n ", "x" * 101, "!!!", "---"],
]


def awkward_lines(count, seed=0):
    draw = random.Random(seed)
    return ["".join(draw.choices(_PARTS, k=draw.randrange(12))) for _ in range(count)]


def real_lines():
    """Every line of the corpora."""
    lines = []
    for path in sorted(DATA.glob("*/*")):
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        own = data.decode().split("\n")
        if ".jsonl" in path.name:
            own = [
                x for line in own if line for x in json.loads(line).values() if isinstance(x, str)
            ]
        lines += own
    return lines
