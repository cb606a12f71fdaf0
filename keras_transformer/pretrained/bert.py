"""BERT (Devlin et al. 2019) and its kin: DistilBERT, RoBERTa and XLM-R."""

from typing import Any

from keras_transformer.errors import InputError
from keras_transformer.models import EncoderModel
from keras_transformer.pretrained import family, sentence_transformers
from keras_transformer.pretrained.checkpoint import Checkpoint
from keras_transformer.tokenizers.template import FIRST
from keras_transformer.tokenizers.tokenizer import Tokenizer

_OURS = [
    *(f"self_attention.{name}_dense" for name in ("query", "key", "value", "output")),
    "self_attention_residual.norm",
    "feed_forward.expand",
    "feed_forward.contract",
    "feed_forward_residual.norm",
]
_BERT = """attention.self.query attention.self.key attention.self.value attention.output.dense
    attention.output.LayerNorm intermediate.dense output.dense output.LayerNorm"""
_DISTILBERT = """attention.q_lin attention.k_lin attention.v_lin attention.out_lin
    sa_layer_norm ffn.lin1 ffn.lin2 output_layer_norm"""
_DISTILBERT_KEYS = {
    "n_layers": "num_hidden_layers",
    "dim": "hidden_size",
    "n_heads": "num_attention_heads",
    "hidden_dim": "intermediate_size",
    "activation": "hidden_act",
    "dropout": "hidden_dropout_prob",
    "attention_dropout": "attention_probs_dropout_prob",
    "seq_classif_dropout": "classifier_dropout",
}
# A classifier's first dense layer, its activation, and its last dense layer.
_CLASSIFIERS = {
    "bert": ("pooler.dense", "tanh", "classifier"),
    "distilbert": ("pre_classifier", "relu", "classifier"),
    **dict.fromkeys(
        ("roberta", "xlm-roberta"), ("classifier.dense", "tanh", "classifier.out_proj")
    ),
}
_TASKS = {"ForSequenceClassification": "classify", "ForTokenClassification": "tag"}
# The heads of pretraining, and buffers.
_UNUSED = ["cls.*", "lm_head.*", "vocab_*", "pooler.*", "*.position_ids", "*.token_type_ids"]
_HEADS = ["classifier.*", "pre_classifier.*", "qa_outputs.*"]


def build(checkpoint: Checkpoint, tokenizer: Tokenizer, head: dict[str, Any]) -> EncoderModel:
    config = checkpoint.config
    config |= {new: config[old] for old, new in _DISTILBERT_KEYS.items() if old in config}
    checkpoint.require(position_embedding_type="absolute", is_decoder=False)
    return EncoderModel(
        config["vocab_size"],
        num_layers=config["num_hidden_layers"],
        hidden_dim=config["hidden_size"],
        num_heads=config["num_attention_heads"],
        intermediate_dim=config["intermediate_size"],
        dropout=(dropout := config.get("hidden_dropout_prob", 0.1)),
        attention_dropout=config.get("attention_probs_dropout_prob", 0.1),
        head_dropout=dropout if (own := config.get("classifier_dropout")) is None else own,
        activation=checkpoint.choose("hidden_act", "gelu", family.ACTIVATIONS),
        layer_norm_epsilon=config.get("layer_norm_eps", 1e-12),
        learned_length=config["max_position_embeddings"] - _first_position(config),
        pad_id=tokenizer.pad_id,
        separator_id=_separator(checkpoint, tokenizer),
        **head,
    )


def own_head(checkpoint: Checkpoint) -> dict[str, Any]:
    """As arguments of `EncoderModel`."""
    config = checkpoint.config
    if pooling := sentence_transformers.head(checkpoint):
        return pooling
    task = next((x for end, x in _TASKS.items() if checkpoint.architecture.endswith(end)), None)
    if task is None:
        return {"task": None}
    names = config.get("id2label") or {str(i): f"LABEL_{i}" for i in range(2)}
    head: dict[str, Any] = {
        "task": task,
        "labels": [names[str(index)] for index in range(len(names))],
    }
    if task == "classify":
        head["multi_label"] = config.get("problem_type") == "multi_label_classification"
        head |= {"pooling": "first", "pooler_activation": _CLASSIFIERS[config["model_type"]][1]}
    return head


def _first_position(config: dict[str, Any]) -> int:
    """RoBERTa counts from the id after its pad id."""
    return int(config.get("pad_token_id", 1)) + 1 if "roberta" in config["model_type"] else 0


def _separator(checkpoint: Checkpoint, tokenizer: Tokenizer) -> int | None:
    """The id that ends a pair's first text, if the second has a token type of its own."""
    config, template = checkpoint.config, tokenizer.pieces.template
    has_types = config["model_type"] != "distilbert" and config.get("type_vocab_size", 2) > 1
    if not has_types or template.second_type is None or template.single[-1] == FIRST:
        return None
    if template.pair[: template.second_type] != template.single:
        raise InputError(f"The tokenizer of {checkpoint.name} gives other token types than BERT's.")
    return template.single[-1]


def weights(checkpoint: Checkpoint, model: Any, has_new_head: bool) -> family.Values:
    config, kind = checkpoint.config, checkpoint.config["model_type"]
    checkpoint.rename(r"^(bert|distilbert|roberta)\.", "")
    checkpoint.rename(r"\.gamma$", ".weight")
    checkpoint.rename(r"\.beta$", ".bias")
    yield model.embedding.embeddings, checkpoint.take("embeddings.word_embeddings.weight")
    positions = checkpoint.take("embeddings.position_embeddings.weight")[_first_position(config) :]
    if kind != "distilbert":
        types = checkpoint.take("embeddings.token_type_embeddings.weight")
        if model.type_embedding is None:  # every token is of the first type
            positions = positions + types[0]
        else:
            yield model.type_embedding.embeddings, types[:2]
    yield model.positions.embeddings, positions
    yield from family.by_table(checkpoint, "embeddings.", model, {"LayerNorm": "embedding_norm"})

    stack, theirs = ("transformer", _DISTILBERT) if kind == "distilbert" else ("encoder", _BERT)
    names = dict(zip(theirs.split(), _OURS, strict=True))
    for index, block in enumerate(model.encoder.blocks):
        yield from family.by_table(checkpoint, f"{stack}.layer.{index}.", block, names)

    first, _, last = _CLASSIFIERS[kind]
    if model.labels and not has_new_head:
        head = (
            {first: "pooler", last: "classifier"} if model.pooler else {"classifier": "classifier"}
        )
        yield from family.by_table(checkpoint, "", model, head)
    checkpoint.discard(*_UNUSED, *_HEADS * has_new_head)
