"""What the engine decides and does between two decodes."""
