"""Calling `keras-transformer serve`, or TF Serving, with the standard library alone.

keras-transformer serve saved_models/multi30k-en-de &
python examples/05_http_client.py http://127.0.0.1:8501
"""

import json
import sys
import urllib.request


def predict(**body):
    request = urllib.request.Request(
        f"{sys.argv[1]}/v1/models/translator:predict",
        json.dumps(body).encode(),
        {"Content-Type": "application/json"},
    )
    with urllib.request.urlopen(request) as response:
        return json.load(response)["predictions"]


source = "the small dog sees a red bird"
target = predict(instances=[source])[0]["translation"]
print(target)

(origins,) = predict(signature_name="align", instances=[{"source": source, "target": target}])
for word, origin in zip(target.split(), origins, strict=False):
    print(f"{word} <- {source.split()[origin]}")
