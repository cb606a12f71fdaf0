"""Our SavedModel, through `Translator`, with or without the command line's process settings."""

import protocol

from keras_transformer_cli import process

job = protocol.job()
if job["command_line"]:
    process.tune_for_translating()

from keras_transformer import Translator

translator, lines = Translator.load(job["run"]), protocol.read_lines(job["lines"])


def translate(texts):
    return translator.translate(texts, shortlist=job.get("shortlist", False))


protocol.serve(
    batches=lambda: translate(lines),
    single=lambda: protocol.one_by_one(translate, lines),
)
