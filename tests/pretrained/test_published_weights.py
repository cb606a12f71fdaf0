"""Published models' weights, put into our layers by the names that the manual gives."""

import keras
import numpy as np
import pytest

from keras_transformer import generate, layers
from keras_transformer.data import demo
from keras_transformer.models import LanguageModel
from tests.helpers import array

pytestmark = pytest.mark.torch
TEXT = " ".join(example.source for example in demo.examples(80))


def published(name, kind):
    """The model in `transformers`, its weights, and 256 of its ids."""
    import torch
    import transformers

    try:
        theirs = getattr(transformers, kind).from_pretrained(name, dtype=torch.float32).eval()
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    weights = {key: value.numpy() for key, value in theirs.state_dict().items()}
    ids = transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids
    assert ids.shape[1] >= 256
    return theirs.requires_grad_(False), weights, ids[:, :256]


def own(weights, path):
    """A PyTorch module's weight, as Keras has it, and its bias if there is one."""
    return [
        weights[f"{path}.weight"].T,
        *([weights[f"{path}.bias"]] if f"{path}.bias" in weights else []),
    ]


def fill(block, weights, prefix, **paths):
    attention, feed_forward = block.self_attention, block.feed_forward
    parts = {
        "query": attention.query_dense,
        "key": attention.key_dense,
        "value": attention.value_dense,
        "output": attention.output_dense,
        "first_norm": block.self_attention_residual.norm,
        "expand": feed_forward.expand,
        "gated": feed_forward.gated,
        "contract": feed_forward.contract,
        "second_norm": block.feed_forward_residual.norm,
    }
    for name, path in paths.items():
        parts[name].set_weights(own(weights, f"{prefix}.{path}"))


def assert_near(ours, theirs):
    theirs = theirs.numpy()
    assert np.abs(array(ours) - theirs).max() <= 1e-4 * np.ptp(theirs)


def check_language_model(model, theirs, ids):
    assert_near(model(ids.numpy()), theirs(ids).logits)
    prompt = ids[:, :8]
    plain = {"do_sample": False, "eos_token_id": None, "repetition_penalty": 1.0}
    expected = theirs.generate(prompt, max_new_tokens=50, **plain)[:, 8:].numpy()
    assert expected.shape == (1, 50)
    np.testing.assert_array_equal(
        generate(model, prompt.numpy(), max_length=50, temperature=0), expected
    )


def test_distilgpt2():
    theirs, weights, ids = published("distilbert/distilgpt2", "AutoModelForCausalLM")
    model = LanguageModel(
        50257,
        num_layers=6,
        hidden_dim=768,
        num_heads=12,
        intermediate_dim=3072,
        positions="learned",
        learned_length=1024,
        normalize_first=True,
        activation="gelu_tanh",
        scale=False,
        pad_id=None,
        end_id=None,
    )
    model.embedding.set_weights([weights["transformer.wte.weight"]])
    model.decoder.positions.set_weights([weights["transformer.wpe.weight"]])
    model.decoder.norm.set_weights(own(weights, "transformer.ln_f"))
    for key in [key for key in weights if ".c_" in key]:  # GPT-2 stores its kernels as Keras does
        weights[key] = weights[key].T
        if ".c_attn." in key:
            for name, third in zip("qkv", np.split(weights[key], 3), strict=True):
                weights[key.replace("c_attn", name)] = third
    for index, block in enumerate(model.decoder.blocks):
        paths = {"query": "attn.q", "key": "attn.k", "value": "attn.v", "output": "attn.c_proj"}
        paths |= {"expand": "mlp.c_fc", "contract": "mlp.c_proj"}
        fill(
            block, weights, f"transformer.h.{index}", **paths, first_norm="ln_1", second_norm="ln_2"
        )
    check_language_model(model, theirs, ids)


def test_smollm2():
    theirs, weights, ids = published("HuggingFaceTB/SmolLM2-135M-Instruct", "AutoModelForCausalLM")
    model = LanguageModel(
        49152,
        num_layers=30,
        hidden_dim=576,
        num_heads=9,
        num_key_value_heads=3,
        intermediate_dim=1536,
        positions="rotary",
        rotary_base=100_000,
        normalize_first=True,
        normalization="rms",
        activation="swiglu",
        use_bias=False,
        scale=False,
        pad_id=None,
        end_id=None,
    )
    model.embedding.set_weights([weights["model.embed_tokens.weight"]])
    model.decoder.norm.set_weights(own(weights, "model.norm"))
    paths = {name: f"self_attn.{name[0]}_proj" for name in ("query", "key", "value", "output")}
    paths |= {"expand": "mlp.gate_proj", "gated": "mlp.up_proj", "contract": "mlp.down_proj"}
    paths |= {"first_norm": "input_layernorm", "second_norm": "post_attention_layernorm"}
    for index, block in enumerate(model.decoder.blocks):
        fill(block, weights, f"model.layers.{index}", **paths)
    check_language_model(model, theirs, ids)


def test_minilm():
    theirs, weights, ids = published("sentence-transformers/all-MiniLM-L6-v2", "AutoModel")
    embedding = layers.TokenEmbedding(30522, 384, scale=False)
    positions = layers.PositionalEncoding(learned_length=512)
    norm = keras.layers.LayerNormalization(epsilon=1e-12)
    encoder = layers.Encoder(6, 1536, 12, activation="gelu", layer_norm_epsilon=1e-12)
    model = keras.Sequential(
        [keras.Input((None,), dtype="int32"), embedding, positions, norm, encoder]
    )

    embedding.set_weights([weights["embeddings.word_embeddings.weight"]])
    first_segment = weights["embeddings.token_type_embeddings.weight"][0]
    positions.set_weights([weights["embeddings.position_embeddings.weight"] + first_segment])
    norm.set_weights(own(weights, "embeddings.LayerNorm"))
    paths = {name: f"attention.self.{name}" for name in ("query", "key", "value")}
    paths |= {"output": "attention.output.dense", "first_norm": "attention.output.LayerNorm"}
    paths |= {"expand": "intermediate.dense", "contract": "output.dense"}
    for index, block in enumerate(encoder.blocks):
        fill(block, weights, f"encoder.layer.{index}", **paths, second_norm="output.LayerNorm")
    padded = np.pad(ids.numpy(), [(0, 0), (2, 3)])
    assert_near(model(padded)[:, 2:-3], theirs(ids).last_hidden_state)
