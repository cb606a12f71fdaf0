"""Generation peer: KerasHub's GPT-2 with random weights, through its compiled `generate`."""

import keras_hub
import numpy as np
import protocol

job = protocol.job()
shape, total = job["shape"], job["prompt"] + job["new"]
backbone = keras_hub.models.GPT2Backbone(job["vocabulary_size"], **shape, max_sequence_length=total)
samplers = {
    "greedy": "greedy",
    "sampled": keras_hub.samplers.TopPSampler(p=job["top_p"], k=job["top_k"], seed=0),
}


def task(sampler, rows):
    model = keras_hub.models.GPT2CausalLM(backbone, preprocessor=None)
    model.compile(sampler=sampler)
    ids = np.zeros((rows, total), "int32")
    ids[:, : job["prompt"]] = protocol.prompts(job, rows)

    def run():
        written = model.generate({"token_ids": ids, "padding_mask": ids > 0}, stop_token_ids=None)
        return int(np.asarray(written["token_ids"])[:, job["prompt"] :].size)

    return run


protocol.serve(
    **{f"{name}-{rows}": task(samplers[name], rows) for name in samplers for rows in job["batches"]}
)
