"""Reading a `tokenizer.json` or a `vocab.txt`, with what the files beside it say."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from keras_transformer.errors import InputError
from keras_transformer.tokenizers.published.subwords import ids_of
from keras_transformer.tokenizers.published.vocabulary import PublishedPieces, Roles, Spec

# Those that a tokenizer may need of a checkpoint, beside the model's config.json.
FILES = ["tokenizer.json", "vocab.txt", "tokenizer_config.json", "special_tokens_map.json"]
FILES += ["added_tokens.json", "generation_config.json", "chat_template.jinja"]

_NOTES = "keras_transformer"  # a key of the model's, which the `tokenizers` package passes over
_BERTS = {"unk": "[UNK]", "sep": "[SEP]", "pad": "[PAD]", "cls": "[CLS]", "mask": "[MASK]"}
_USUAL = {"pad_token": ("[PAD]", "<pad>"), "eos_token": ("[SEP]", "</s>", "<|endoftext|>")}


def read(path: Path) -> tuple[PublishedPieces, dict[str, Any]]:
    """The vocabulary, and the notes that `write` was given."""
    config = read_json(path.with_name("special_tokens_map.json"), {})
    config |= read_json(path.with_name("tokenizer_config.json"), {})
    tokens = {
        name: value["content"] if isinstance(value, dict) else value
        for name, value in config.items()
        if name.endswith("_token") and isinstance(value, str | dict)
    }
    try:
        spec = (
            read_json(path) if path.suffix.lower() == ".json" else _of_words(path, config, tokens)
        )
        if notes := spec["model"].pop(_NOTES, None):
            return PublishedPieces(spec, roles_from(notes.pop("roles"))), notes
        return PublishedPieces(spec, _roles(path.parent, spec, config, tokens)), {}
    except InputError:
        raise
    except UnicodeError as error:
        raise InputError(f"This is not UTF-8: {error}.") from error
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise InputError(f"This is not a tokenizer's file, or it is damaged: {error!r}.") from error


def write(path: Path, pieces: PublishedPieces, notes: dict[str, Any]) -> None:
    spec = pieces.spec()
    spec["model"][_NOTES] = notes | {"roles": dataclasses.asdict(pieces.roles)}
    path.write_text(json.dumps(spec, ensure_ascii=False), "utf-8")


def roles_from(stored: dict[str, Any]) -> Roles:
    return dataclasses.replace(Roles(**stored), end_ids=tuple(stored["end_ids"]))


def read_json(path: Path, default: Any = None) -> Any:
    if default is not None and not path.is_file():
        return default
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error


def _roles(folder: Path, spec: Spec, config: Spec, tokens: dict[str, str]) -> Roles:
    """The tokens that the config names become special, as they do in `transformers`."""
    added = {token["content"]: token for token in spec.setdefault("added_tokens", [])}
    ids = ids_of(spec["model"]) | {name: token["id"] for name, token in added.items()}
    for role, names in _USUAL.items():
        for name in (name for name in names if added.get(name, {}).get("special")):
            tokens.setdefault(role, name)
    for name in sorted(ids.keys() & tokens.values()):
        if name not in added:
            spec["added_tokens"].append(added.setdefault(name, _added(name, ids[name])))
        added[name]["special"] = True

    ends = [ids.get(tokens.get("eos_token") or tokens.get("sep_token", ""))]
    more = read_json(folder / "generation_config.json", {}).get("eos_token_id")
    ends += more if isinstance(more, list) else [more]
    end_ids = tuple(dict.fromkeys(x for x in ends if x is not None))
    pad_id = ids.get(tokens.get("pad_token", ""), -1)
    is_taken = pad_id in (
        *end_ids,
        *(ids.get(tokens.get(f"{x}_token", "")) for x in ("bos", "unk")),
    )
    return Roles(-1 if is_taken else pad_id, end_ids, _chat_template(folder, config), tokens)


def _chat_template(folder: Path, config: Spec) -> str | None:
    if (path := folder / "chat_template.jinja").is_file():
        return path.read_text("utf-8")
    template = config.get("chat_template")
    if isinstance(template, list):
        return next((x["template"] for x in template if x["name"] == "default"), None)
    return template and str(template)


def _added(content: str, id_: int, special: bool = True) -> Spec:
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip"), False)
    return {"id": id_, "content": content, "special": special, "normalized": not special} | flags


def _of_words(path: Path, config: Spec, tokens: dict[str, str]) -> Spec:
    """BERT's tokenizer, from its list of pieces."""
    kind = config.get("tokenizer_class") or "BertTokenizer"
    if kind.removesuffix("Fast") not in ("BertTokenizer", "DistilBertTokenizer"):
        raise InputError(f"A {kind} cannot be reproduced from its vocab.txt.")
    if config.get("never_split") or not config.get("do_basic_tokenize", True):
        raise InputError("`never_split`, or no `do_basic_tokenize`, cannot be reproduced.")
    lines = path.read_text("utf-8-sig").rstrip("\n").split("\n")
    ids = {line.rstrip(" \t"): index for index, line in enumerate(lines)}
    names = {role: tokens.setdefault(f"{role}_token", name) for role, name in _BERTS.items()}
    if missing := [names[role] for role in ("unk", "cls", "sep") if names[role] not in ids]:
        raise InputError(f"This is not a WordPiece vocabulary: it lacks {missing[0]}.")
    # Without a config: a vocabulary that has no capital could not spell a text that kept its own.
    lowercase = config.get("do_lower_case", not any(letter in ids for letter in "ABCDE"))
    added = {name: _added(name, ids[name]) for name in names.values() if name in ids}
    for name, index in read_json(path.with_name("added_tokens.json"), {}).items():
        added.setdefault(
            name, _added(name, index, name in config.get("additional_special_tokens", ()))
        )
    for index, token in config.get("added_tokens_decoder", {}).items():
        added[token["content"]] = token | {"id": int(index)}
    edges = {role: [names[role], ids[names[role]]] for role in ("cls", "sep")}
    return {
        "added_tokens": list(added.values()),
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": config.get("tokenize_chinese_chars", True),
            "strip_accents": config.get("strip_accents"),
            "lowercase": lowercase,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", **edges},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "vocab": ids,
            "unk_token": names["unk"],
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
    }
