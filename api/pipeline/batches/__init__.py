"""Batches on their way through the server: accepted, given their next step, and answered line by line."""
