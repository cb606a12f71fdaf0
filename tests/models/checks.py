import keras
import numpy as np

from tests.helpers import array, close, tensor

SOURCE = np.array([[5, 6, 7, 3, 0, 0], [8, 9, 4, 5, 6, 3]], "int32")
TARGET = np.array([[2, 4, 5, 6, 7], [2, 8, 9, 4, 10]], "int32")


def check_cached_decoding(model, tolerance=1e-5):
    """Steps for three beams a sentence equal the full pass, which is therefore causal too."""
    beams = np.stack([TARGET, TARGET[::-1], TARGET // 2 + 1], axis=1)  # (B, K, T)
    beams[..., 0] = model.start_id
    inputs = SOURCE.repeat(3, axis=0), beams.reshape(6, 5)
    expected = array(model(inputs))
    close(model(inputs, return_attention_scores=True)[0], expected)

    memory = model.encode(tensor(SOURCE))
    state = model.initial_state(memory, 3)
    assert {part.shape[0] for part in keras.tree.flatten(memory)} == {2}
    for position in range(5):
        logits, state = model.decode_step(tensor(beams[..., position]), position, memory, state)
        close(logits, expected[:, position].reshape(2, 3, -1), tolerance)
