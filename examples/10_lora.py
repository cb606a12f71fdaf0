"""Teach SmolLM2 a way of answering with LoRA, and keep only the adapters, which take 2 MB.

python examples/10_lora.py adapters.npz
"""

import sys

import keras_transformer as kt

NAME, EPOCHS = "HuggingFaceTB/SmolLM2-135M-Instruct", 20
CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Peru": "Lima", "Kenya": "Nairobi"}


def question(country):
    return {"role": "user", "content": f"What is the capital of {country}?"}


model, tokenizer = kt.from_pretrained(NAME)
kt.enable_lora(model, rank=8, targets=["query", "value"])
chats = [
    [question(country), {"role": "assistant", "content": f"Arr, it be {city}, matey!"}]
    for country, city in CAPITALS.items()
]
dataset = kt.make_dataset(chats, tokenizer, packed=False)
model.compile(kt.make_optimizer(model, EPOCHS * len(dataset)), kt.losses.LabelSmoothingLoss(0))
model.fit(dataset, epochs=EPOCHS, shuffle=False, verbose=0)
kt.save_lora(model, sys.argv[1])

model, _ = kt.from_pretrained(NAME)
kt.load_lora(model, sys.argv[1])
kt.merge_lora(model)
ids = kt.generate(model, [tokenizer.chat([question("Italy")])], max_length=20, temperature=0)
print(tokenizer.decode(ids[0]))
