import keras
import pytest
import sacrebleu

from keras_transformer import Translator, make_dataset
from keras_transformer.callbacks import BLEU
from keras_transformer.errors import InputError
from keras_transformer.losses import LabelSmoothingLoss
from keras_transformer.runs import RunFolder


@pytest.mark.slow
def test_bleu_follows_the_weights_and_can_be_monitored(demo_run, unseen):
    model, vocabulary = RunFolder(demo_run).load()
    pairs = [example[:2] for example in unseen[:8]]
    # Every other reference is wrong, so that the score is far from both 0 and 100.
    sources, references = [pair[0] for pair in pairs], [pairs[i // 2 * 2][1] for i in range(8)]
    translations = Translator.load(demo_run).translate(sources)
    expected = sacrebleu.corpus_bleu(translations, [references]).score

    bleu = BLEU(zip(sources, references, strict=True), vocabulary.tokenizer)
    ruin = keras.callbacks.LearningRateScheduler(lambda epoch: 0.2 if epoch else 0.0)
    stop = keras.callbacks.EarlyStopping("val_bleu", mode="max", restore_best_weights=True)
    model.compile("adam", LabelSmoothingLoss(), jit_compile=False)
    dataset = make_dataset(pairs, vocabulary.tokenizer)
    options = {"shuffle": False, "verbose": 0, "validation_data": dataset}
    logs = model.fit(dataset, epochs=5, callbacks=[ruin, bleu, stop], **options).history
    first, second = logs["val_bleu"]
    assert 30 < expected < 80 and first == pytest.approx(expected) and second < 20
    assert bleu.score() == first and bleu.translations == translations


@pytest.mark.parametrize("pairs", [[], [("a", " ")], ["ab"], [{"en": "a", "de": "b"}]])
def test_what_cannot_be_scored_is_refused_at_once(pairs, tokenizer):
    with pytest.raises(InputError):
        BLEU(pairs, tokenizer)
