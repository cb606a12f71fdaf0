"""The tokenizers of published models, as `tokenizer.json` describes them, in TensorFlow's ops."""
