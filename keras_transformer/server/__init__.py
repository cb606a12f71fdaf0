"""A server with TF Serving's REST protocol, for people without TF Serving."""
