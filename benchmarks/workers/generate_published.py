"""Greedy decoding with a published Llama, in float32, by the engine that the job names."""

import json
import tempfile
from pathlib import Path

import numpy as np
import protocol

job = protocol.job()
folder, new, prompts = Path(job["folder"]), job["new"], np.array(job["prompts"], "int32")


def ours():
    from keras_transformer import from_pretrained, generate

    model, _ = from_pretrained(folder)
    options = {"max_length": new, "temperature": 0, "end_id": None}
    return lambda rows: np.array(generate(model, prompts[:rows], **options)).size


def saved_model():
    import tensorflow as tf
    import tensorflow_text  # noqa: F401

    loaded = tf.saved_model.load(job["export"])
    options = {"max_length": new, "temperature": 0.0, "top_k": 0, "top_p": 1.0, "seed": 0}
    options = {name: tf.constant([value]) for name, value in options.items()}

    def run(rows):
        found = loaded.signatures["generate"](text=tf.constant(job["texts"][:rows]), **options)
        return new * int(found["truncated"].numpy().sum())  # the rows that went on to the cap

    return run


def transformers():
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    options = {"max_new_tokens": new, "min_new_tokens": new, "do_sample": False}
    ids = torch.tensor(prompts).long()
    return lambda rows: model.generate(ids[:rows], **options)[:, ids.shape[1] :].numel()


def keras_hub():
    """It has the checkpoint's shape, with random weights."""
    from keras_hub import models

    config = json.loads((folder / "config.json").read_text())
    keys = "vocab_size num_hidden_layers num_attention_heads hidden_size intermediate_size"
    sizes = [config[key] for key in [*keys.split(), "num_key_value_heads"]]
    model = models.LlamaCausalLM(models.LlamaBackbone(*sizes, dtype="float32"), preprocessor=None)
    model.compile(sampler="greedy")
    ids = np.pad(prompts, [(0, 0), (0, new)])

    def run(rows):
        inputs = {"token_ids": ids[:rows], "padding_mask": ids[:rows] > 0}
        return np.asarray(model.generate(inputs, stop_token_ids=None)["token_ids"])[:, -new:].size

    return run


def ctranslate2():
    from ctranslate2 import Generator, converters

    with tempfile.TemporaryDirectory() as scratch:
        converters.TransformersConverter(str(folder)).convert(scratch, None, "float32", force=True)
        engine = Generator(scratch, intra_threads=2, compute_type="float32")
    options = {"max_length": new, "min_length": new, "include_prompt_in_result": False}
    return lambda rows: sum(
        len(x.sequences_ids[0]) for x in engine.generate_batch(job["pieces"][:rows], **options)
    )


run = globals()[job["engine"]]()
protocol.serve(**{str(rows): lambda rows=rows: run(rows) for rows in (1, len(prompts))})
