"""Pairs to train on, and a test set, from the German message catalogues of some programs.

    python examples/09_message_catalogues.py TRAINING TESTING OUT

TRAINING and TESTING are folders that hold gettext's `de/LC_MESSAGES/*.mo` at any depth. This writes
messages.jsonl, test.en and test.de into OUT. docs/pretrained.md goes on from there.
"""

import json
import random
import sys
from pathlib import Path

from babel.messages.mofile import read_mo

TEST_SIZE = 1000


def messages(folder):
    """Each source with its translation, on one line. Plural forms are left out."""
    for path in sorted(folder.rglob("de/LC_MESSAGES/*.mo")):
        with path.open("rb") as file:
            for message in read_mo(file):
                if message.id and not message.pluralizable:
                    yield " ".join(message.id.split()), " ".join(message.string.split())


training, testing, out = map(Path, sys.argv[1:])
pairs = list(messages(training))
seen = {source for source, _ in pairs}
unseen = sorted({a: b for a, b in messages(testing) if a and b and a not in seen}.items())
test = random.Random(0).sample(unseen, min(TEST_SIZE, len(unseen)))

out.mkdir(exist_ok=True)
lines = {
    "messages.jsonl": [json.dumps({"en": source, "de": target}) for source, target in pairs],
    "test.en": [source for source, _ in test],
    "test.de": [target for _, target in test],
}
for name, texts in lines.items():
    with (out / name).open("x", encoding="utf-8") as file:
        file.writelines(text + "\n" for text in texts)
print(f"{len(pairs):,} pairs to train on; {len(test):,} of {len(unseen):,} unseen ones to test")
