"""Who runs, and what goes into a batch."""
