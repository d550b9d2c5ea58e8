"""Bytes to objects and back: programs, tensor streams, model folders and checkpoints."""
