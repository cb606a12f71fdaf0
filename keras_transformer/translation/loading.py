"""Finding a SavedModel, and loading it as TF Serving does."""

import re
import shlex
import threading
import weakref
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_text  # noqa: F401 (the graph holds its ops)
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from keras_transformer import runs
from keras_transformer.data.languages import Codes, codes_of, from_name
from keras_transformer.errors import InputError
from keras_transformer.exporting import contents
from keras_transformer.exporting.forks import require_own_process
from keras_transformer.exporting.saved_model import versions
from keras_transformer.exporting.signatures import Signature
from keras_transformer.exporting.slimming import slim
from keras_transformer.translation import in_one_thread

_ALWAYS_THERE = {"serving_default", "translate", "alternatives", "score", "align"}
_TRANSLATION_TASK = re.compile(r"translate (?:from )?(.+) (?:in)?to (.+?):?", re.IGNORECASE)
_LARGEST_KEPT_BYTES = 31 * 2**20  # glibc adapts up to 32 MB


class LoadedModel:
    """A SavedModel in a session, whose ops run in the thread that calls a signature.

    `tf.saved_model.load` would hand each op to a shared pool, and waking a thread takes longer
    than most of a decoding step's ops do. It is also slower to load.

    Attributes:
        kind, prose, has_attention, head: See `contents.Description`.
        signatures: A function for each of the model's signatures.
        definitions: The `SignatureDef` of each.
    """

    def __init__(self, path: Path) -> None:
        require_own_process()
        # glibc maps a large buffer anew at each step, until it has seen one of that size freed.
        np.empty(_LARGEST_KEPT_BYTES, np.uint8)
        config = _session_config()
        session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
        weakref.finalize(self, session.close)
        try:
            description = contents.read_description(path)
            self.definitions = _restore(session, path, on_cpu=not config.device_count["GPU"])
        except InputError as error:
            raise InputError(f"{error}{_way_to_replace(path)}") from error
        except Exception as error:  # a damaged file can raise almost anything from its parser
            fault = f"The SavedModel in {path} is damaged: {contents.first_line(error)}"
            raise InputError(fault + _way_to_replace(path)) from error
        self.path, self.kind, self.head = path, description.kind, description.head
        self.prose, self.has_attention = description.prose, description.has_attention
        if not description.format_version and (missing := _ALWAYS_THERE - set(self.definitions)):
            raise InputError(
                f"{path} is a SavedModel, but not a translator from this library: it lacks the "
                f"signatures {', '.join(sorted(missing))}."
            )
        self.signatures: dict[str, Signature] = {
            name: _Signature(session, definition) for name, definition in self.definitions.items()
        }


def _way_to_replace(saved_model: Path) -> str:
    run = runs.RunFolder(saved_model.parent.parent)
    return f"\n{_export_command(run)}" if run.is_run and run.has_model else ""


def _export_command(run: runs.RunFolder) -> str:
    command = "keras-transformer", "export", str(run.path), "--out", str(run.saved_models)
    return f"To export the run again: {shlex.join(command)}"


class _Signature:
    def __init__(self, session: Any, definition: Any) -> None:
        self._session = session
        self._feeds = {name: tensor.name for name, tensor in definition.inputs.items()}
        self._fetches = {name: tensor.name for name, tensor in definition.outputs.items()}
        self._first_run, self._has_run = threading.Lock(), False

    def __call__(self, **inputs: Any) -> dict[str, Any]:
        require_own_process()
        # The first run prepares the graph. Threads that came together would each do all of that.
        with self._first_run:
            if not self._has_run:
                self._has_run = True
                return self._run(inputs)
        return self._run(inputs)

    def _run(self, inputs: dict[str, Any]) -> dict[str, Any]:
        feeds = {self._feeds[name]: values for name, values in inputs.items()}
        return dict(self._session.run(self._fetches, feeds))


def _session_config() -> Any:
    config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=-1, allow_soft_placement=True)
    config.gpu_options.allow_growth = True
    # A session does not follow `tf.config.set_visible_devices` by itself.
    present, visible = tf.config.list_physical_devices("GPU"), tf.config.get_visible_devices("GPU")
    config.device_count["GPU"] = len(visible)
    config.gpu_options.visible_device_list = ",".join(str(present.index(gpu)) for gpu in visible)
    if not visible:
        in_one_thread.configure(config)
    return config


def _restore(session: Any, path: Path, on_cpu: bool) -> dict[str, Any]:
    """What `tf.compat.v1.saved_model.load` does, without its advice to use the slower loader."""
    meta_graph = SavedModel.FromString((path / "saved_model.pb").read_bytes()).meta_graphs[0]
    if not contents.read_description(path).format_version:
        slim(meta_graph.graph_def)
    if on_cpu:
        in_one_thread.call_directly(meta_graph.graph_def)
    with session.graph.as_default(), contents.variables_prefix(path) as prefix:
        saver = tf.compat.v1.train.import_meta_graph(meta_graph)
        saver.restore(session, prefix)
    definitions = dict(meta_graph.signature_def)
    if initializers := definitions.pop("__saved_model_init_op", None):
        session.run([op.name for op in initializers.outputs.values()])
    return definitions


def find(path: Path) -> Path | None:
    """The SavedModel at `path`, or the newest version in it or in its run's `saved_model/`."""
    if (path / "saved_model.pb").is_file():
        return path
    for folder in (path, runs.RunFolder(path).saved_models):
        complete = [
            v for _, v in sorted(versions(folder).items()) if (v / "saved_model.pb").is_file()
        ]
        if complete:
            return complete[-1]
    return None


def load_run(path: Path) -> runs.Run:
    """The Keras model and the vocabulary of a run folder, or of a SavedModel that `find` finds."""
    folder = runs.RunFolder(path)
    if folder.is_run and (folder.has_model or find(path) is None):
        return folder.load()
    return contents.read_run(require(path))


def load_decoder(path: Path) -> runs.Run:
    """As `load_run`, for a command that needs a model which writes text."""
    if load_head(path):
        kind = contents.read_description(require(path)).kind
        raise InputError(f"{path} holds a {kind}, but this needs a model that writes text.")
    return load_run(path)


def load_head(path: Path) -> contents.Head | None:
    """What the export of a classifier, a tagger or a sentence encoder was told of its model."""
    is_run = runs.RunFolder(path).is_run
    return None if is_run else contents.read_description(require(path)).head


def load_vocabulary(path: Path) -> runs.Vocabulary | None:
    """The tokenizers alone. None for an export that does not carry them."""
    if (folder := runs.RunFolder(path)).is_run:
        return folder.read_vocabulary()
    carries_them = contents.read_description(require(path)).format_version
    return contents.read_vocabulary(require(path)) if carries_them else None


def target_language(path: Path) -> str | None:
    """The code of the language that a model writes, where its run was told it."""
    if find(path) is None and (folder := runs.RunFolder(path)).has_model:
        return folder.read_vocabulary().tokenizer.metadata.target_language
    return contents.read_description(require(path)).target_language


def languages(path: Path) -> Codes | None:
    """A model's source and target, where its run was told them or its task prefix names them."""
    try:
        vocabulary = load_vocabulary(path)
    except InputError:  # a user's own tokenizer may not load here; the model itself needs none
        return None
    if vocabulary is None:
        return None
    metadata, prefix = vocabulary.tokenizer.metadata, vocabulary.tokenizer.task_prefix
    if metadata.source_language and metadata.target_language:
        return metadata.source_language, metadata.target_language
    task = _TRANSLATION_TASK.fullmatch(prefix.strip())
    return codes_of(*map(from_name, task.groups())) if task else None


def require(path: Path) -> Path:
    """As `find`, but says what is wrong if there is none."""
    if found := find(path):
        return found
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.suffix == ".keras":
        raise InputError(
            f"{path} holds a model without its tokenizer. Name its run folder, or load it with "
            "`keras.saving.load_model` and give it to `Translator.from_model` or `export`."
        )
    if (run := runs.RunFolder(path)).is_run:
        advice = _export_command(run) if run.has_model else "Run its `train` command again."
        raise InputError(f"The run in {path} has no SavedModel. {advice}")
    raise InputError(
        f"{path} is not a model: it holds no saved_model.pb, no numbered versions, and no run."
    )
