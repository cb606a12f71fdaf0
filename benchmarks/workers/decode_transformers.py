"""Decoding peer: `transformers`' `generate` on PyTorch, with batches sorted by length."""

import protocol
import torch
import transformers

job = protocol.job()
tokenizer = transformers.AutoTokenizer.from_pretrained(job["checkpoint"])
model = transformers.AutoModelForSeq2SeqLM.from_pretrained(job["checkpoint"]).eval()
lines = protocol.read_lines(job["lines"])


@torch.inference_mode()
def translate():
    order, texts = sorted(range(len(lines)), key=lambda index: len(lines[index])), {}
    for start in range(0, len(order), 32):
        batch = order[start : start + 32]
        sources = [job["prefix"] + lines[index] for index in batch]
        inputs = tokenizer(sources, padding=True, return_tensors="pt")
        ids = model.generate(**inputs, num_beams=4, length_penalty=0.6, max_new_tokens=100)
        texts |= zip(batch, tokenizer.batch_decode(ids, skip_special_tokens=True), strict=True)
    return [texts[index] for index in range(len(lines))]


protocol.serve(batches=translate)
