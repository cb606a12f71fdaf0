"""Set-up for the tests and for the docstrings' examples."""

import os

os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")  # the tests run in a process for each core
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # as on most recent servers, whatever this CPU

import hypothesis
import keras
import pytest

hypothesis.settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _seed():
    keras.utils.set_random_seed(0)
