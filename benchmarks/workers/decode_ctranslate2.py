"""Decoding peer: CTranslate2 on our weights, in a process without TensorFlow."""

from pathlib import Path

import ctranslate2
import protocol
import sentencepiece

job = protocol.job()
engine = ctranslate2.Translator(
    job["model"], inter_threads=job["inter"], intra_threads=job["intra"]
)
pieces = sentencepiece.SentencePieceProcessor(model_file=f"{job['model']}/tokenizer.model")
lines = protocol.read_lines(job["lines"])
prefix = Path(job["model"], "task_prefix.txt").read_text(encoding="utf-8")


def translate(texts):
    sources = pieces.encode([prefix + text for text in texts], out_type=str, num_threads=1)
    results = engine.translate_batch(
        sources, max_batch_size=32, beam_size=4, length_penalty=0.6, max_decoding_length=256
    )
    return [pieces.decode(result.hypotheses[0]) for result in results]


protocol.serve(
    batches=lambda: translate(lines),
    single=lambda: protocol.one_by_one(translate, lines),
)
