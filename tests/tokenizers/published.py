"""Small tokenizers of each published kind, which the `tokenizers` package trains."""

import json

import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers, processors, trainers

from keras_transformer.data import demo
from keras_transformer.tokenizers.published.pre_tokenizers import _LLAMA_3
from tests.tokenizers.awkward import awkward_lines

TEXTS = [text for example in demo.splits()[2] for text in example[:2]] + awkward_lines(200, seed=1)
CHAT = (
    "{% for m in messages %}"
    "{{ '<|start|>' + m['role'] + '\n' + m['content'] | trim + '<|end|>\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|start|>assistant\n' }}{% endif %}"
)
_BYTES = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}


def _trained(model, trainer, special, normalizer, pre_tokenizer, post_processor, decoder, **more):
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.post_processor, tokenizer.decoder = post_processor, decoder
    options = {"vocab_size": 500, "special_tokens": special.split(), "show_progress": False}
    tokenizer.train_from_iterator(TEXTS, trainer(**options | more))
    return tokenizer


def bert():
    return _trained(
        *(models.WordPiece(unk_token="[UNK]"), trainers.WordPieceTrainer),
        "[PAD] [UNK] [CLS] [SEP]",
        *(normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()),
        *(processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2)), decoders.WordPiece()),
    )


def roberta():
    return _trained(
        *(models.BPE(), trainers.BpeTrainer, "<s> <pad> </s> <unk>", None),
        pre_tokenizers.ByteLevel(add_prefix_space=True),
        *(processors.RobertaProcessing(("</s>", 2), ("<s>", 0)), decoders.ByteLevel()),
        **_BYTES,
    )


def gpt2():
    return _trained(
        *(models.BPE(), trainers.BpeTrainer, "<|endoftext|> <|start|> <|end|>", None),
        *(pre_tokenizers.ByteLevel(add_prefix_space=False), None, decoders.ByteLevel()),
        **_BYTES,
    )


def llama_3():
    words = [
        pre_tokenizers.Split(Regex(_LLAMA_3), "isolated"),
        pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
    ]
    return _trained(
        *(models.BPE(ignore_merges=True), trainers.BpeTrainer, "<s> <|start|> <|end|>", None),
        pre_tokenizers.Sequence(words),
        processors.TemplateProcessing("<s> $A", "<s> $A <s> $B", [("<s>", 0)]),
        decoders.ByteLevel(),
        **_BYTES,
    )


def llama_2():
    marks = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer = _trained(
        *(models.BPE(unk_token="<unk>", byte_fallback=True), trainers.BpeTrainer, "<unk> <s> </s>"),
        *(
            None,
            marks,
            processors.TemplateProcessing("<s> $A", "<s> $A <s> $B", [("<s>", 1)]),
            None,
        ),
        limit_alphabet=40,
    )
    spec = json.loads(tokenizer.to_str())
    for byte in range(256):
        spec["model"]["vocab"][f"<0x{byte:02X}>"] = len(spec["model"]["vocab"])
    return tokenizers.Tokenizer.from_str(json.dumps(spec))


def write_for_chat(folder, template=CHAT):
    """A byte-level tokenizer that has two end ids, and pads with one of them."""
    gpt2().save(str(folder / "tokenizer.json"))
    config = {"eos_token": "<|end|>", "pad_token": "<|end|>", "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "generation_config.json").write_text('{"eos_token_id": [0, 2]}')
    return folder / "tokenizer.json"


def disagreements(ours, theirs, texts):
    """The texts whose ids differ, and then those whose offsets do."""
    theirs.no_padding(), theirs.no_truncation()
    theirs.encode_special_tokens = True  # as text
    ids, offsets = ours.encode(texts), ours.offsets(texts).numpy()
    found = list(zip(texts, ids, offsets, theirs.encode_batch(texts), strict=True))
    return (
        [text for text, own, _, other in found if own != other.ids],
        [
            text
            for text, own, x, other in found
            if x[: len(own)].tolist() != [*map(list, other.offsets)]
        ],
    )
