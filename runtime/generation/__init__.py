"""Sampling a reply, token by token."""
