"""OPUS-MT's checkpoints as they are published, on small random weights."""

import io
import json
from types import SimpleNamespace

import ctranslate2
import h5py
import huggingface_hub
import numpy as np
import pytest
import sentencepiece
from safetensors.numpy import load_file, save_file

from keras_transformer.errors import InputError
from keras_transformer.exporting.ctranslate import export_ctranslate2
from keras_transformer.training.importing import read_checkpoint
from tests.formats.make_0_1_0 import write_marian
from tests.helpers import close, normal, softmax


@pytest.fixture
def folder(tmp_path):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(['I don\'t know "why".', "We know, they don't: 1 way."] * 9),
        model_writer=model,
        **{"vocab_size": 40, "hard_vocab_limit": False, "minloglevel": 2},
        **{"pad_id": 0, "unk_id": 1, "bos_id": 2, "eos_id": 3},
    )
    (tmp_path / "pieces").write_bytes(model.getvalue())
    (folder := tmp_path / "marian").mkdir()
    write_marian(folder, tmp_path / "pieces")
    return folder


def logits(name, **options):
    model = read_checkpoint(str(name), **options).model
    return np.array(model((np.array([[5, 6, 0]]), np.array([[model.start_id, 7]]))))


def change_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def move_to_h5(folder, leave_out=()):
    """In the layout that `TFMarianMTModel.save_pretrained` writes."""
    with h5py.File(folder / "tf_model.h5", "w") as file:
        for name, tensor in load_file(folder / "model.safetensors").items():
            layer, _, kind = name.replace(".", "/").replace("layers/", "layers.").rpartition("/")
            if "layer_norm" in layer:
                kind = {"weight": "gamma", "bias": "beta"}[kind]
            path = f"model/tf_marian_mt_model/{layer}/{kind.replace('weight', 'kernel')}:0"
            if name == "model.shared.weight":
                path = "model/model.shared/model.shared/embeddings:0"
            elif name == "final_logits_bias":
                path = "final_logits_bias/final_logits_bias:0"
            if name not in leave_out:
                file[path] = tensor.T if "kernel" in path else tensor
    (folder / "model.safetensors").rename(folder.parent / "model.safetensors")
    (folder / "pytorch_model.bin").write_text("never read")


def test_the_pad_gets_no_probability_and_ctranslate2_never_writes_it(folder, tmp_path):
    assert not softmax(logits(folder))[..., -1].any()
    run = read_checkpoint(str(folder))
    export_ctranslate2(run, tmp_path / "engine")
    pieces = run.vocabulary.tokenizer.piece_names()
    found = ctranslate2.Translator(str(tmp_path / "engine")).translate_batch(
        [[piece] for piece in pieces[2:20]], beam_size=4, num_hypotheses=4, max_decoding_length=8
    )
    written = {piece for result in found for pieces in result.hypotheses for piece in pieces}
    assert written and "<pad>" not in written


def test_the_config_decides_whether_the_output_is_tied(folder):
    expected, tensors = logits(folder), load_file(folder / "model.safetensors")
    stale = normal(*tensors["model.shared.weight"].shape)
    save_file(tensors | {"lm_head.weight": stale}, folder / "model.safetensors")
    close(logits(folder), expected)
    change_config(folder, tie_word_embeddings=False)
    assert np.abs(logits(folder) - expected).max() > 0.1


def test_gelu_new_is_the_tanh_form(folder):
    change_config(folder, activation_function="gelu_new")
    activation = read_checkpoint(str(folder)).model.encoder.blocks[0].feed_forward.expand.activation
    x = np.linspace(-3, 3, 7, dtype="float32")
    close(activation(x), x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))))


def test_punctuation_is_read_as_in_training(folder):
    tokenizer = read_checkpoint(str(folder)).vocabulary.tokenizer
    ids = tokenizer.encode("I don’t know “why”。１ way…")
    assert ids == tokenizer.encode('I don\'t know "why". 1 way...')
    assert tokenizer.unknown_id not in ids


def test_tensorflows_file_stands_in_for_safetensors(folder):
    expected = logits(folder)
    move_to_h5(folder)
    close(logits(folder), expected)


def test_an_h5_file_cannot_bring_in_another_file(folder):
    move_to_h5(folder)
    with h5py.File(folder / "tf_model.h5", "a") as file:
        file.create_dataset("a/b/c:0", (4,), "u1", external=str(folder / "config.json"))
    with pytest.raises(InputError, match="refers to another file"):
        logits(folder)


def test_an_h5_file_without_the_bias_gives_way_to_the_hubs_conversion(folder, monkeypatch):
    expected = logits(folder)
    move_to_h5(folder, leave_out=["final_logits_bias"])
    with pytest.raises(InputError, match=r"final_logits_bias.*--revision"):
        logits(folder)

    commits = {None: ["new", "old"], "refs/pr/1": ["a", "old"], "refs/pr/2": ["b", "new"]}
    hub = SimpleNamespace(
        list_repo_commits=lambda _, revision=None: [
            SimpleNamespace(commit_id=name) for name in commits[revision]
        ],
        get_repo_discussions=lambda _, author: [SimpleNamespace(git_reference=x) for x in commits],
    )
    folders = {None: folder, "refs/pr/2": folder.parent}
    monkeypatch.setattr(huggingface_hub, "HfApi", lambda: hub)
    monkeypatch.setattr(
        huggingface_hub, "snapshot_download", lambda _, revision, **__: folders[revision]
    )
    close(logits("team/model"), expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"activation_function": "quick_gelu"}, "makes no model.*quick_gelu"),
        ({"share_encoder_decoder_embeddings": False}, "share_encoder_decoder_embeddings=False"),
        ({"model_type": "t5", "pad_token_id": 1}, "decoder_start_token_id="),
    ],
)
def test_what_cannot_be_imported_is_refused_before_its_weights_are_needed(
    tokenizer, folder, changes, message
):
    (folder / "model.safetensors").unlink()
    change_config(folder, **changes)
    (folder / "spiece.model").write_bytes(tokenizer.model)  # for the case of T5
    with pytest.raises(InputError, match=message):
        logits(folder)
