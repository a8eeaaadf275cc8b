"""The control plane's work: each service reads rows, has `core` decide, and commits."""
