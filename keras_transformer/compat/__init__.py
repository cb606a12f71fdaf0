"""All that knows of what an earlier release stored. Reading an old file changes no file."""
