"""From the pictures, audio and documents that a request names to prompts that hold their bytes and text."""
