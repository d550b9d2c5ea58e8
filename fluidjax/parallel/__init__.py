"""Data parallelism: one program on several devices, and in several processes."""
