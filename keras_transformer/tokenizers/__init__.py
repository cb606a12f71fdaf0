"""Text to ids and back, in ops that an export can hold."""
