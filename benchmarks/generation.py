"""`generate` on a small GPT with random weights, against KerasHub's and CTranslate2's."""

import argparse

import harness
from harness import ROUNDS, TUNED_ALLOCATOR, Worker

JOB = {
    "shape": {"num_layers": 6, "hidden_dim": 384, "num_heads": 6, "intermediate_dim": 1536},
    "vocabulary_size": 8000,
    "prompt": 64,
    "new": 128,
    "batches": [1, 16],
    "top_k": 50,
    "top_p": 0.9,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=["tensorflow", "jax"], default="tensorflow")
    parser.add_argument("--samplers", nargs="+", choices=["greedy", "sampled"], default=["greedy"])
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    given = parser.parse_args()
    job = JOB | {"env": TUNED_ALLOCATOR | {"KERAS_BACKEND": given.backend}}
    hub = "keras-hub-jax" if given.backend == "jax" else "keras-hub"
    workers = {
        "Ours": Worker("generate_ours", **job),
        "KerasHub": Worker("generate_hub", peer=hub, **job),
        "CTranslate2 float32": Worker("generate_ctranslate2", peer="ctranslate2", **job),
    }
    for sampler in given.samplers:
        for rows in JOB["batches"]:
            answers = harness.by_turns(workers, f"{sampler}-{rows}", given.rounds)
            assert {a["result"] for found in answers.values() for a in found} == {rows * JOB["new"]}
            rates = {name: [a["result"] / a["seconds"] for a in x] for name, x in answers.items()}
            harness.report(f"Batch of {rows}, {sampler}, tokens/s", rates, "KerasHub")
    harness.close(workers)
