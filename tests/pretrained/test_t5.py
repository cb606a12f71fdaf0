import json

import numpy as np
import pytest

from keras_transformer.errors import InputError
from keras_transformer.pretrained import t5
from keras_transformer.pretrained.checkpoint import Checkpoint

SIZES = {"vocab_size": 11, "num_layers": 1, "d_model": 8, "num_heads": 2, "d_kv": 3, "d_ff": 12}


@pytest.mark.torch
@pytest.mark.parametrize(
    "keys",
    [
        {"feed_forward_proj": "gated-gelu"},
        {"feed_forward_proj": "gated-gelu", "dense_act_fn": "silu"},
        {"feed_forward_proj": "relu", "dense_act_fn": "gelu_new"},
        {"feed_forward_proj": "relu", "is_gated_act": True},
        {"feed_forward_proj": "gated-gelu", "dense_act_fn": "gelu", "is_gated_act": False},
    ],
    ids=str,
)
def test_the_activation_is_the_one_that_transformers_takes(tmp_path, keys):
    import torch
    import transformers

    torch.manual_seed(0)
    theirs = transformers.T5ForConditionalGeneration(transformers.T5Config(**SIZES, **keys)).eval()
    theirs.save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(SIZES | keys))
    checkpoint = Checkpoint(str(tmp_path))
    checkpoint.load()
    model, source, target = t5.build(checkpoint, None), [[4, 7, 9, 5, 1]], [[0, 3, 8]]
    model((np.array(source), np.array(target)))
    for weight, value in t5.weights(checkpoint, model):
        weight.assign(value)
    expected = theirs(torch.tensor(source), decoder_input_ids=torch.tensor(target)).logits.detach()
    np.testing.assert_allclose(model((np.array(source), np.array(target))), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"dense_act_fn": "mish"}, "the activation 'mish'"),
        ({"feed_forward_proj": "gated-gelu", "dense_act_fn": "gelu"}, "gated activation 'gelu'"),
    ],
)
def test_an_activation_that_the_layers_lack_is_refused(tmp_path, keys, message):
    (tmp_path / "config.json").write_text(json.dumps(SIZES | keys))
    with pytest.raises(InputError, match=message):
        t5.build(Checkpoint(str(tmp_path)), None)
