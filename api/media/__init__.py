"""From the pictures and audio that a request names to prompts that hold their bytes."""
