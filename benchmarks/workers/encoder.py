"""A published encoder in float32: fine-tuning it, or running it on strings, by the job's engine."""

import json
from pathlib import Path

import numpy as np
import protocol

job = json.loads(Path(protocol.job()["file"]).read_text())
batches = [[np.array(x, "int32") for x in batch] for batch in job.get("batches", [])]
is_tagger, count = "test" in job, sum(len(ids) for ids, _ in batches)
smoothing, steps = (0.0, len(batches)) if is_tagger else (0.1, 1565)


def keras_fit(model, inputs=lambda ids: ids):
    import tensorflow as tf

    dataset = protocol.as_dataset(batches).map(lambda ids, labels: (inputs(ids), labels))
    dataset = dataset.apply(tf.data.experimental.assert_cardinality(len(batches)))
    return lambda: model.fit(dataset, shuffle=False, verbose=0) and count


def fit_ours():
    import keras

    from keras_transformer import from_pretrained, make_optimizer
    from keras_transformer.losses import LabelSmoothingLoss

    keras.utils.set_random_seed(0)
    task = "tag" if is_tagger else "classify"
    model, _ = from_pretrained(job["name"], task=task, labels=job["labels"])
    model.compile(make_optimizer(model, steps), LabelSmoothingLoss(smoothing))

    def predict():
        return model.predict(np.array(job["test"]), verbose=0).argmax(2).tolist()

    return {"fit": keras_fit(model), "predict": predict}


def fit_keras_hub():
    """It has MiniLM's shape, with random weights."""
    import keras
    from keras_hub import models

    backbone = models.BertBackbone(30522, 6, 12, 384, 1536, dtype="float32")
    mask = keras.ops.cast(backbone.input["padding_mask"], "bool")
    x = keras.layers.GlobalAveragePooling1D()(backbone.output["sequence_output"], mask=mask)
    model = keras.Model(backbone.input, keras.layers.Dense(77)(keras.layers.Dropout(0.1)(x)))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.AdamW(1e-4, global_clipnorm=1.0), loss)

    def inputs(ids):
        return {"token_ids": ids, "segment_ids": ids * 0, "padding_mask": keras.ops.sign(ids)}

    return {"fit": keras_fit(model, inputs)}


def fit_torch():
    """`make_optimizer`'s recipe, and the same head."""
    import torch
    import transformers

    torch.manual_seed(0)
    body = transformers.AutoModel.from_pretrained(job["name"], add_pooling_layer=False)
    head = torch.nn.Sequential(torch.nn.Dropout(0.1), torch.nn.Linear(384, len(job["labels"])))
    model = torch.nn.ModuleList([body, head])
    groups = [{"params": body.parameters(), "lr": 1e-4}, {"params": head.parameters(), "lr": 2e-3}]
    optimizer = torch.optim.AdamW(groups, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)

    def logits(ids):
        ids = torch.tensor(ids).long()
        x, real = body(ids, attention_mask=ids > 0).last_hidden_state, (ids > 0)[..., None]
        return head(x if is_tagger else (x * real).sum(1) / real.sum(1))

    def fit():
        model.train()
        for ids, labels in batches:
            found, labels = logits(ids).flatten(0, -2), torch.tensor(labels).long().flatten()
            torch.nn.functional.cross_entropy(found, labels, label_smoothing=smoothing).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step(), schedule.step(), optimizer.zero_grad()
        return count

    @torch.no_grad()
    def predict():
        model.eval()
        return logits(job["test"]).argmax(2).tolist()

    return {"fit": fit, "predict": predict}


def embedding(vectors):
    def task(own):
        return lambda: sum(len(vectors(texts)) for texts in own)

    first = {"vectors": lambda: vectors(job["tasks"]["shuffled"][0]).tolist()}
    return first | {name: task(own) for name, own in job["tasks"].items()}


def embed_ours():
    import tensorflow as tf
    import tensorflow_text  # noqa: F401

    loaded = tf.saved_model.load(job["export"])
    return embedding(
        lambda texts: loaded.signatures["serving_default"](text=tf.constant(texts))[
            "embedding"
        ].numpy()
    )


def embedding_from_ids(hidden_states):
    import huggingface_hub
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(huggingface_hub.hf_hub_download(job["name"], "tokenizer.json"))
    tokenizer.enable_padding()  # to the longest

    def vectors(texts):
        ids = np.array([found.ids for found in tokenizer.encode_batch_fast(texts)])
        sums = np.einsum("btd,bt->bd", hidden_states(ids, np.sign(ids)), np.float32(ids > 0))
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    return embedding(vectors)


def embed_torch():
    import torch
    from transformers import AutoModel

    torch.set_grad_enabled(False)
    model = AutoModel.from_pretrained(job["name"], add_pooling_layer=False)
    return embedding_from_ids(lambda *x: model(*map(torch.tensor, x)).last_hidden_state.numpy())


def embed_onnx():
    import huggingface_hub
    import onnxruntime

    path = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    session = onnxruntime.InferenceSession(path)
    names = "input_ids", "attention_mask", "token_type_ids"
    return embedding_from_ids(
        lambda ids, mask: session.run(None, dict(zip(names, (ids, mask, ids * 0), strict=True)))[0]
    )


def tag_pipeline():
    from transformers import pipeline

    tagger = pipeline("token-classification", job["name"], aggregation_strategy="first")
    order = sorted(set(job["texts"]), key=len)

    def spans():
        found = dict(zip(order, tagger(order, batch_size=32), strict=True))
        keys = "start", "end", "entity_group"
        return [[[span[key] for key in keys] for span in found[text]] for text in job["texts"]]

    return {"spans": spans}


protocol.serve(**globals()[protocol.job()["engine"]]())
