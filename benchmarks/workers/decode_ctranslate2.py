"""Decoding peer: CTranslate2 on our weights, in a process without TensorFlow."""

import ctranslate2
import protocol
import sentencepiece

job = protocol.job()
engine = ctranslate2.Translator(
    job["model"], inter_threads=job["inter"], intra_threads=job["intra"]
)
pieces = sentencepiece.SentencePieceProcessor(model_file=f"{job['model']}/tokenizer.model")
lines = protocol.read_lines(job["lines"])


def translate(texts, beam_size=4):
    sources = pieces.encode(texts, out_type=str, num_threads=1)
    results = engine.translate_batch(
        sources, max_batch_size=32, beam_size=beam_size, length_penalty=0.6, max_decoding_length=100
    )
    return [pieces.decode(result.hypotheses[0]) for result in results]


protocol.serve(
    batches=lambda: translate(lines),
    greedy=lambda: translate(lines, beam_size=1),
    single=lambda: protocol.one_by_one(translate, lines),
)
