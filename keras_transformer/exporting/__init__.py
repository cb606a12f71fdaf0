"""The graph from text to text, and the forms in which it is exported."""
