import numpy as np
import pytest

from keras_transformer.layers import DecoderBlock, EncoderBlock
from tests.helpers import array, close, normal, scramble

pytestmark = [pytest.mark.torch, pytest.mark.parametrize("normalize_first", [False, True])]

X, MEMORY = normal(2, 3, 8), normal(2, 5, 8)
REAL = np.array([[1, 1, 1, 0, 0], [1] * 5], bool)


def pytorch_copy(block, cls):
    import torch

    layer = cls(8, 4, 12, dropout=0.0, batch_first=True, norm_first=block.options.normalize_first)
    attentions = {"self_attn": block.self_attention}
    residuals = [block.self_attention_residual, block.feed_forward_residual]
    if isinstance(block, DecoderBlock):
        attentions["multihead_attn"] = block.cross_attention
        residuals.insert(1, block.cross_attention_residual)
    denses = {"linear1": block.feed_forward.expand, "linear2": block.feed_forward.contract}
    state = {}
    for name, attention in attentions.items():
        inputs = attention.query_dense, attention.key_dense, attention.value_dense
        state[f"{name}.in_proj_weight"] = np.concatenate([array(d.kernel).T for d in inputs])
        state[f"{name}.in_proj_bias"] = np.concatenate([array(d.bias) for d in inputs])
        denses[f"{name}.out_proj"] = attention.output_dense
    for name, dense in denses.items():
        state[f"{name}.weight"], state[f"{name}.bias"] = array(dense.kernel).T, array(dense.bias)
    for number, residual in enumerate(residuals, 1):
        state[f"norm{number}.weight"], state[f"norm{number}.bias"] = residual.norm.get_weights()
    layer.load_state_dict({name: torch.tensor(value) for name, value in state.items()})
    return layer


def test_the_encoder_block_equals_pytorchs(normalize_first):
    import torch

    block = EncoderBlock(12, 4, normalize_first=normalize_first)
    block.build(MEMORY.shape)
    theirs = pytorch_copy(scramble(block), torch.nn.TransformerEncoderLayer)
    expected = theirs(torch.tensor(MEMORY), src_key_padding_mask=torch.tensor(~REAL))
    close(array(block(MEMORY, mask=REAL))[REAL], expected.detach().numpy()[REAL])


def test_the_decoder_block_equals_pytorchs(normalize_first):
    import torch

    block = DecoderBlock(12, 4, normalize_first=normalize_first)
    block.build(X.shape, MEMORY.shape)
    theirs = pytorch_copy(scramble(block), torch.nn.TransformerDecoderLayer)
    expected = theirs(
        torch.tensor(X),
        torch.tensor(MEMORY),
        tgt_mask=torch.ones(3, 3, dtype=torch.bool).triu(1),
        memory_key_padding_mask=torch.tensor(~REAL),
    )
    close(block(X, MEMORY, memory_mask=REAL), expected.detach().numpy())
