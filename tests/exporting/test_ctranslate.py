import ctranslate2
import numpy as np
import pytest
import sentencepiece

from keras_transformer import runs
from keras_transformer.errors import InputError
from keras_transformer.exporting.ctranslate import export_ctranslate2
from keras_transformer.models import RecurrentSeq2Seq, Transformer
from tests.helpers import SMALL, close, scramble, softmax


def load(path):
    pieces = sentencepiece.SentencePieceProcessor(model_file=str(path / "tokenizer.model"))
    return ctranslate2.Translator(str(path), intra_threads=1), pieces


@pytest.mark.parametrize("quantization", [None, "int8"])
def test_greedy_lines_are_ours(demo_run, translator, unseen, tmp_path, quantization):
    export_ctranslate2(runs.RunFolder(demo_run).load(), tmp_path, quantization)
    engine, pieces = load(tmp_path)
    sources = [example.source for example in unseen]
    results = engine.translate_batch(pieces.encode(sources, out_type=str), beam_size=1)
    theirs = [pieces.decode(result.hypotheses[0]) for result in results]
    assert np.mean(np.array(theirs) == translator.translate(sources, beam_size=1)) >= 0.99


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"activation": "swish", "output_bias": True, "num_decoder_layers": 1},
        {
            "activation": "gelu",
            "positions": "learned",
            "layer_norm_epsilon": 0.01,
            "tie_output": False,
        },
        {
            "activation": "geglu",
            "positions": "relative",
            "normalization": "rms",
            "normalize_first": True,
            "use_bias": False,
            "key_dim": 6,
        },
        {"activation": "gelu_tanh", "scale": False},
    ],
    ids=["paper", "marian", "learned", "t5", "unscaled"],
)
def test_log_probabilities_are_ours(tokenizer, tmp_path, options):
    model = scramble(Transformer(tokenizer.vocabulary_size, **SMALL, **options))
    export_ctranslate2(runs.Run(model, runs.Vocabulary(tokenizer)), tmp_path)
    engine, pieces = load(tmp_path)
    pair = ["the red bird sees a dog", "birdo ruga la"]
    source, labels = tokenizer.encode(pair)
    logits = model((np.array([source]), np.array([[2, *labels[:-1]]]))).numpy()[0]
    (theirs,) = engine.score_batch(*([side] for side in pieces.encode(pair, out_type=str)))
    close(np.array(theirs.log_probs), np.log(softmax(logits))[range(len(labels)), labels], 1e-4)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: RecurrentSeq2Seq(400), "RecurrentSeq2Seq"),
        (
            lambda: Transformer(400, **SMALL, sliding_window=4, normalization="group"),
            "normalization='group', sliding_window=4",
        ),
        (
            lambda: Transformer(400, **SMALL, activation="tanh", positions="rotary"),
            "positions='rotary', activation='tanh'",
        ),
    ],
)
def test_what_it_cannot_express_is_refused_by_name(tokenizer, tmp_path, make, name):
    with pytest.raises(InputError, match=name):
        export_ctranslate2(runs.Run(make(), runs.Vocabulary(tokenizer)), tmp_path)


def test_the_task_prefix_is_in_a_file_beside_the_model(tokenizer, tmp_path):
    french = tokenizer.replace(task_prefix="translate English to French:")
    model = Transformer(tokenizer.vocabulary_size, **SMALL)
    export_ctranslate2(runs.Run(model, runs.Vocabulary(french)), tmp_path)
    text = (tmp_path / "task_prefix.txt").read_text("utf-8") + "a dog"
    assert [*load(tmp_path)[1].encode(text), 3] == french.encode("a dog")


def test_a_model_that_keras_has_quantised_is_refused(tokenizer, tmp_path, no_collecting):
    model = Transformer(tokenizer.vocabulary_size, **SMALL)
    model.quantize("int8")
    with pytest.raises(InputError, match="is quantised"):
        export_ctranslate2(runs.Run(model, runs.Vocabulary(tokenizer)), tmp_path)
