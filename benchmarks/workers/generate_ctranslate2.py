"""Generation peer: CTranslate2's float32 generator, with GPT-2's layout and random weights."""

import tempfile

import ctranslate2
import numpy as np
import protocol
from ctranslate2 import specs

job = protocol.job()
shape, size = job["shape"], job["vocabulary_size"]
width, inner = shape["hidden_dim"], shape["intermediate_dim"]
generator = np.random.default_rng(0)


def random(*sizes):
    return generator.normal(0, 0.02, sizes).astype("float32")


def fill(norm, *linears):
    norm.gamma, norm.beta = 1 + random(width), random(width)
    for linear, outputs, inputs in linears:
        linear.weight, linear.bias = random(outputs, inputs), random(outputs)


spec = specs.TransformerDecoderModelSpec.from_config(
    shape["num_layers"], shape["num_heads"], activation=specs.Activation.GELUTanh
)
spec.decoder.embeddings.weight = spec.decoder.projection.weight = random(size, width)
spec.decoder.position_encodings.encodings = random(job["prompt"] + job["new"], width)
fill(spec.decoder.layer_norm)
for layer in spec.decoder.layer:
    joined, output = layer.self_attention.linear
    fill(layer.self_attention.layer_norm, (joined, 3 * width, width), (output, width, width))
    fill(
        layer.ffn.layer_norm, (layer.ffn.linear_0, inner, width), (layer.ffn.linear_1, width, inner)
    )
spec.register_vocabulary(["<s>", "</s>", "<unk>", *map(str, range(3, size))])
spec.validate()
with tempfile.TemporaryDirectory() as folder:
    spec.save(folder)
    engine = ctranslate2.Generator(folder, intra_threads=2)
samplers = {"greedy": {}, "sampled": {"sampling_topk": job["top_k"], "sampling_topp": job["top_p"]}}


def task(options, rows):
    prompts = protocol.prompts(job, rows).astype(str).tolist()
    limits = {"max_length": job["new"], "min_length": job["new"], "include_prompt_in_result": False}
    return lambda: sum(
        len(result.sequences_ids[0])
        for result in engine.generate_batch(prompts, **limits, **options)
    )


protocol.serve(
    **{f"{name}-{rows}": task(samplers[name], rows) for name in samplers for rows in job["batches"]}
)
