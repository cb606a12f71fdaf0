"""Three Functional models, from the parts that each library gives."""

import keras


def ids():
    return keras.Input((None,), dtype="int32")


def classifier(parts, classes=77):
    text = ids()
    return keras.Model(text, keras.layers.Dense(classes)(parts.pool(parts.encoder(text), text)))


def translator(parts):
    source, target = ids(), ids()
    decoded = parts.decoder(target, parts.encoder(source), source)
    return keras.Model((source, target), parts.logits(decoded))


def language_model(parts):
    text = ids()
    return keras.Model(text, parts.logits(parts.decoder(text)))
