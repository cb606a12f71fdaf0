import io
import json

import ctranslate2
import numpy as np
import pytest
import sentencepiece

from keras_transformer import Translator, beam_search, grow_vocabulary
from keras_transformer.data import multi30k
from keras_transformer.training.importing import read_checkpoint
from tests.exporting.stock import checked_graph
from tests.helpers import DATA, cli, needs_data, set_flags

pytestmark = [pytest.mark.torch, needs_data, pytest.mark.filterwarnings("ignore:.*were cut")]
PREFIX = "translate English to German: "


@pytest.fixture(scope="module")
def pairs():
    return list(multi30k.read(DATA / "multi30k", "val"))


@pytest.fixture(scope="module")
def marian(tmp_path_factory, pairs):
    """A random model in OPUS-MT's layout: two unigram models, one vocab.json, the pad id last."""
    import torch
    import transformers

    folder, pieces = tmp_path_factory.mktemp("marian"), set()
    for name, texts in zip(("source.spm", "target.spm"), zip(*pairs, strict=True), strict=True):
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts), model_writer=model, vocab_size=500, minloglevel=2
        )
        (folder / name).write_bytes(model.getvalue())
        pieces |= set(
            sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).id_to_piece(
                list(range(3, 500))
            )
        )
    ids = {
        piece: i for i, piece in enumerate(["</s>", "<unk>", ">>deu<<", *sorted(pieces), "<pad>"])
    }
    (folder / "vocab.json").write_text(json.dumps(ids))
    transformers.MarianTokenizer(
        *(str(folder / name) for name in ("source.spm", "target.spm", "vocab.json"))
    ).save_pretrained(folder)
    sides = {
        f"{side}_{key}": value
        for side in ("encoder", "decoder")
        for key, value in (("layers", 2), ("attention_heads", 4), ("ffn_dim", 48))
    }
    specials = {
        "pad_token_id": len(ids) - 1,
        "decoder_start_token_id": len(ids) - 1,
        "eos_token_id": 0,
    }
    config = transformers.MarianConfig(
        vocab_size=len(ids),
        d_model=32,
        activation_function="swish",
        scale_embedding=True,
        **sides,
        **specials,
    )
    torch.manual_seed(0)
    model = transformers.MarianMTModel(config)
    with torch.no_grad():
        for name, weight in [*model.named_parameters(), ("bias", model.final_logits_bias)]:
            weight += 0.2 * torch.randn_like(weight) * ("embed_positions" not in name)
        model.final_logits_bias -= 4  # as in the published ones, where 0 is a high logit
        model.final_logits_bias[0, -1] = model.model.shared.weight[-1] = 0  # the converter's pad
    model.generation_config.bad_words_ids = [[len(ids) - 1]]
    model.save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small", "marian"])
def test_ids_logits_and_greedy_output_are_transformers(name, request, pairs):
    import torch
    import transformers

    name, prefix = (
        (request.getfixturevalue("marian"), ">>deu<< ") if name == "marian" else (name, PREFIX)
    )
    model, vocabulary = read_checkpoint(name, prefix=prefix)
    source, target = vocabulary.tokenizers
    their_tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    theirs = transformers.AutoModelForSeq2SeqLM.from_pretrained(name).eval()
    sources, references = map(
        list, zip(*sorted(pairs[:200], key=lambda pair: len(pair[0])), strict=True)
    )
    assert source.encode(sources) == their_tokenizer([prefix + text for text in sources]).input_ids
    assert [ids.tolist() for ids in target.encode_lazily(references)] == their_tokenizer(
        text_target=references
    ).input_ids

    batch = their_tokenizer(
        [prefix + text for text in sources[::50]],
        text_target=references[::50],
        padding=True,
        return_tensors="pt",
    )
    target_ids = theirs.prepare_decoder_input_ids_from_labels(batch.labels)
    with torch.no_grad():
        expected = theirs(
            batch.input_ids, batch.attention_mask, decoder_input_ids=target_ids
        ).logits.numpy()
    difference = model((batch.input_ids.numpy(), target_ids.numpy())).numpy() - expected
    difference[..., model.pad_id] *= name.startswith("google")  # Marian's pad is no piece here
    error = np.abs(difference[batch.labels.numpy() != model.pad_id]).max() / np.ptp(expected)

    same = []
    for start in range(0, 200, 50):
        batch = their_tokenizer(
            [prefix + text for text in sources[start : start + 50]],
            padding=True,
            return_tensors="pt",
        )
        generated = theirs.generate(
            **batch, num_beams=1, min_new_tokens=1, max_new_tokens=40, forced_eos_token_id=None
        )
        ours, _ = beam_search(model, batch.input_ids.numpy(), beam_size=1, max_length=40)
        same += [
            np.array_equal(a[a != model.pad_id], b[b != model.pad_id])
            for a, b in zip(ours.numpy(), generated.numpy(), strict=True)
        ]
    print(f"{name}: logits within {error:.1e} of their range; {sum(same)} of 200 outputs identical")
    assert error < 1e-4 and np.mean(same) >= 0.99


def test_scores_and_beams_are_those_of_transformers_without_the_pad(marian, pairs):
    import torch
    import transformers

    model, vocabulary = read_checkpoint(marian)
    their_tokenizer = transformers.AutoTokenizer.from_pretrained(marian)
    theirs = transformers.AutoModelForSeq2SeqLM.from_pretrained(marian).eval()
    sources, targets = map(list, zip(*pairs[:20], strict=True))
    batch = their_tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
    with torch.no_grad():
        logits = theirs(**batch).logits
    assert logits.softmax(-1)[..., -1].mean() > 0.01  # the pad matters
    real, labels = batch.labels != model.pad_id, batch.labels.clamp(max=model.pad_id - 1)
    each = logits[..., :-1].log_softmax(-1).gather(2, labels[..., None])[..., 0]
    translator = Translator.from_model(model, *vocabulary.tokenizers, prose=False)
    np.testing.assert_allclose(translator.score(sources, targets), (each * real).sum(1), rtol=1e-4)

    generated = theirs.generate(
        input_ids=batch.input_ids,
        attention_mask=batch.attention_mask,
        **{"num_beams": 4, "length_penalty": 0.0, "early_stopping": "never", "max_new_tokens": 12},
        **{"renormalize_logits": True, "forced_eos_token_id": None, "min_new_tokens": 1},
        **{"output_scores": True, "return_dict_in_generate": True},
    )
    ids, scores = beam_search(model, batch.input_ids.numpy(), length_penalty=0, max_length=12)
    for ours, expected in zip(ids.numpy(), generated.sequences.numpy(), strict=True):
        assert np.array_equal(ours[ours != model.pad_id], expected[expected != model.pad_id])
    # Neither lets a translation be empty, but they hand that end's probability to the other pieces.
    not_empty = torch.log1p(-logits[:, 0, :-1].softmax(-1)[:, model.end_id])
    np.testing.assert_allclose(scores, generated.sequences_scores + not_empty, rtol=1e-4)


def test_an_imported_marian_model_is_an_ordinary_run(marian, pairs, tmp_path):
    run, sources = tmp_path / "run", [source for source, _ in pairs[:50]]
    cli("import", marian, "--out", run, "--prefix", ">>deu<<")
    checked_graph(run / "saved_model" / "1")
    translator = Translator.load(run)
    ours = translator.translate(sources, beam_size=1, max_length=20)
    assert translator.align(["dog"], ["ein Hund"]) == [[(0, 0), (0, 1)]]
    assert translator.translate(["dog"], prefixes=["Ein Hu"])[0].startswith("Ein Hu")

    cli("export", run, "--out", tmp_path / "engine", "--format", "ctranslate2")
    source, target = (
        sentencepiece.SentencePieceProcessor(model_file=str(tmp_path / "engine" / name))
        for name in ("tokenizer.model", "target_tokenizer.model")
    )
    pieces = source.encode([f">>deu<< {text}" for text in sources], out_type=str)
    results = ctranslate2.Translator(str(tmp_path / "engine")).translate_batch(
        pieces, beam_size=1, max_decoding_length=20
    )
    assert [
        target.decode(target.piece_to_id(result.hypotheses[0])).strip() for result in results
    ] == ours

    cli("plot", run, "A dog runs.", "--out", tmp_path / "a.svg")
    (tmp_path / "pairs.tsv").write_text(
        "".join(f"{a}\t{b}\n" for a, b in pairs[:300]), encoding="utf-8"
    )
    cli(
        "train",
        "--pairs",
        tmp_path / "pairs.tsv",
        "--init-from",
        run,
        "--out",
        tmp_path / "tuned",
        *set_flags(max_length=40, learning_rate=0.01),
    )
    before, after = (
        sum(Translator.load(path).score(*zip(*pairs[300:320], strict=True)))
        for path in (run, tmp_path / "tuned")
    )
    assert after > before


def test_t5_copies_the_characters_that_it_has_just_been_given():
    model, vocabulary = read_checkpoint("google-t5/t5-small", prefix=PREFIX)
    signs = "×~^{}→§©"
    model, tokenizer = grow_vocabulary(model, vocabulary.tokenizer, [signs])
    sources = tokenizer([f"The size is 3{sign}7." for sign in signs])
    ids, _ = beam_search(model, sources, beam_size=1, max_length=16)
    texts = tokenizer.decode(ids.numpy().tolist())
    assert sum(f"3{sign}7" in text for sign, text in zip(signs, texts, strict=True)) >= 7, texts
