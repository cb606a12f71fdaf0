"""`generate` on a `LanguageModel` with GPT-2's layout and random weights."""

import protocol

from keras_transformer import generate
from keras_transformer.models import LanguageModel

job = protocol.job()
model = LanguageModel(
    job["vocabulary_size"],
    **job["shape"],
    normalize_first=True,
    activation="gelu_tanh",
    positions="learned",
    learned_length=job["prompt"] + job["new"],
    end_id=None,
)
samplers = {
    "greedy": {"temperature": 0},
    "sampled": {name: job[name] for name in ("top_k", "top_p")},
}


def task(options, rows):
    prompts = protocol.prompts(job, rows)
    return lambda: rows * generate(model, prompts, max_length=job["new"], **options).shape[1]


protocol.serve(
    **{f"{name}-{rows}": task(samplers[name], rows) for name in samplers for rows in job["batches"]}
)
