"""Which attention JAX is asked for on a GPU. The device is a mock, so no kernel of one runs."""

import keras
import pytest
from keras import ops

from keras_transformer.layers import MultiHeadAttention
from keras_transformer.layers.kernels import attention
from tests.helpers import normal

pytestmark = pytest.mark.skipif(keras.backend.backend() != "jax", reason="is about JAX's kernels")


@pytest.fixture
def ask(monkeypatch):
    """Gives a function that tells the way that attention takes: cudnn, xla or chunks."""
    import jax
    from jax._src.cudnn import fused_attention_stablehlo as cudnn

    def ask(length, key_dim=8, masked=False, capability="8.0"):
        ways = []
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
        monkeypatch.setattr(cudnn, "check_cudnn_version", lambda: 91200)
        monkeypatch.setattr(cudnn, "check_compute_capability", lambda least: capability >= least)
        monkeypatch.setattr(attention, "in_chunks", lambda x, *_: ways.append("chunks") or x)
        monkeypatch.setattr(
            jax.nn,
            "dot_product_attention",
            lambda x, *_, implementation, **__: ways.append(implementation) or x,
        )
        x, mask = normal(1, length, 4), ops.ones((1, length), "bool") if masked else None
        MultiHeadAttention(1, key_dim, dtype="mixed_bfloat16")(x, x, mask=mask)
        return ways[-1]

    return ask


def test_cudnn_gets_no_odd_length_with_a_mask_which_it_cannot_train(ask):
    assert [ask(6, masked=True), ask(7), ask(7, masked=True)] == ["cudnn", "cudnn", "xla"]


def test_a_long_input_is_chunked_where_cudnn_cannot_take_it(ask):
    assert ask(1100) == "cudnn"
    assert ask(1100, capability="7.5") == ask(1100, key_dim=12) == "chunks"
