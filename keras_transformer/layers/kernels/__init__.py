"""How the layers are computed fast. Nothing here changes a result, and a learner may skip it."""
