"""A LiteRT file, in a process without TensorFlow."""

import json
from pathlib import Path

import numpy as np
import protocol
import sentencepiece
from ai_edge_litert.interpreter import Interpreter

job = protocol.job()
folder, lines = Path(job["model"]), protocol.read_lines(job["lines"])
prefix = json.loads((folder / "model.json").read_text())["task_prefix"]
pieces = sentencepiece.SentencePieceProcessor(model_file=str(folder / "tokenizer.model"))
file = Interpreter(str(folder / "model.tflite"), num_threads=job["threads"])
search = file.get_signature_runner("serving_default")


def ids_for(text):
    source = np.array([pieces.encode(prefix + text, add_eos=True)], "int32")
    return search(source_ids=source)["target_ids"][0].tolist()


protocol.serve(
    ids=lambda: list(map(ids_for, lines)),
    single=lambda: protocol.one_by_one(lambda texts: pieces.decode(ids_for(*texts)), lines),
)
