"""Everything mutable: scopes, compile caches, executors and models."""
