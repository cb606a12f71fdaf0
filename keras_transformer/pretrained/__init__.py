"""Other projects' checkpoints, as ordinary run folders."""
