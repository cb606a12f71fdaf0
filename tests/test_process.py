import os
import platform
import subprocess
import sys

import pytest

from keras_transformer import tune_process
from keras_transformer.support import process
from tests.helpers import python


@pytest.fixture
def environment(monkeypatch):
    """A stand-in for the environment, on a CPU with bfloat16. The allocator is left alone."""
    monkeypatch.setattr(os, "environ", {"MALLOC_MMAP_MAX_": "65536"})
    monkeypatch.setattr(process, "_cpu_has_bfloat16", lambda: True)
    monkeypatch.setattr(process, "_xla_knows_the_flags", lambda: True)
    return os.environ


@pytest.mark.parametrize("recurrent", [False, True])
def test_bfloat16_is_made_fast_unless_the_model_has_a_loop(environment, recurrent):
    environment["XLA_FLAGS"] = "--xla_dump_to=mine"
    tune_process(recurrent=recurrent)
    assert process.has_fast_bfloat16() != recurrent
    assert environment["XLA_FLAGS"].startswith("--xla_dump_to=mine --xla_cpu")


def test_the_environment_wins(environment):
    environment |= {"XLA_FLAGS": "--xla_cpu_ftz=false", "TF_NUM_INTRAOP_THREADS": "3"}
    before = dict(environment)
    tune_process("train")
    tune_process("translate")
    assert environment == before
    with pytest.raises(ValueError, match="task"):
        tune_process("serve")


AFTER_THE_IMPORT = """
import os, resource, sys
import tensorflow as tf
from keras_transformer import tune_process

tune_process(sys.argv[1])
product = tf.function(lambda x: x @ x, jit_compile=True)
print("ynn" in product.experimental_get_compiler_ir(tf.ones((512, 512)))("optimized_hlo"))
print(len(os.listdir("/proc/self/task")))
for _ in range(3):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    bytearray(2**26)
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 16)
"""


@pytest.mark.slow
@pytest.mark.skipif(platform.platform().find("x86_64-with-glibc") < 0, reason="needs glibc on x86")
def test_the_flags_the_threads_and_the_allocator_still_listen_after_the_import():
    ours = ("XLA_FLAGS", "TF_NUM_", "MALLOC_")
    clean = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    training, translating = (
        python(AFTER_THE_IMPORT, task, env=clean).split() for task in ("train", "translate")
    )
    assert training[::2] == ["False", "True"] and translating[::2] == ["True", "True"]
    assert int(training[1]) - int(translating[1]) >= len(os.sched_getaffinity(0)) - 1  # threads


FATAL = """
from keras_transformer_cli import process
process.prepare()
import tensorflow as tf
tf.function(lambda x: x + 1, jit_compile=True)(tf.ones(1))
"""


@pytest.mark.slow
def test_a_command_shows_a_fatal_native_error_and_no_notes(tmp_path):
    changes = {"XLA_FLAGS": "--xla_no_such_flag", "TF_ENABLE_ONEDNN_OPTS": "1"}
    result = subprocess.run(
        [sys.executable, "-c", FATAL], env=os.environ | changes, capture_output=True, text=True
    )
    assert result.returncode and "--xla_no_such_flag" in result.stderr
    assert "oneDNN" not in result.stderr and "InitializeLog" not in result.stderr
