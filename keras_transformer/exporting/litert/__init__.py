"""A model as one LiteRT file, from ids to ids or to its outputs."""
