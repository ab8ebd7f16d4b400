"""The files that clients upload, and that batches write."""
