"""A user's own script for nanoGPT's CPU task: Shakespeare by characters, in the same budget.

python benchmarks/shakespeare.py input.txt.gz
"""

import gzip
import sys
from pathlib import Path

import keras
import numpy as np

from keras_transformer import generate, make_optimizer
from keras_transformer.losses import LabelSmoothingLoss
from keras_transformer.models import LanguageModel

CONTEXT, ROWS, UPDATES = 64, 12, 2000
keras.utils.set_random_seed(0)
text = gzip.decompress(Path(sys.argv[1]).read_bytes()).decode()
characters, ids = np.unique(list(text), return_inverse=True)
split = int(0.9 * len(ids))

shape = {"num_layers": 4, "hidden_dim": 128, "num_heads": 4, "intermediate_dim": 512}
options = {"positions": "rotary", "normalize_first": True, "activation": "gelu", "use_bias": False}
model = LanguageModel(len(characters), **shape, **options, dropout=0.0, pad_id=None, end_id=None)
recipe = {"learning_rate": 3e-3, "warmup_steps": 100, "weight_decay": 0.1}
model.compile(make_optimizer(model, UPDATES, **recipe), LabelSmoothingLoss(0.0))

rows = ids[np.random.randint(split - CONTEXT, size=(UPDATES * ROWS, 1)) + np.arange(CONTEXT + 1)]
model.fit(rows[:, :-1], rows[:, 1:], batch_size=ROWS, verbose=2)

# Each validation character is predicted once, from those before it in its row of 64.
rows = [ids[first : first + CONTEXT + 1] for first in range(split - 1, len(ids) - 1, CONTEXT)]
rows = keras.utils.pad_sequences(rows, padding="post", value=-1)
nats = LabelSmoothingLoss(0.0)(rows[:, 1:], model.predict(rows[:, :-1].clip(0), verbose=0))
print(f"{model.count_params():,} parameters, {nats:.3f} nats a character")
print("".join(characters[np.array(generate(model, [ids[:14]], max_length=50, seed=0))[0]]))
