"""Evaluated tokens, kept in three tiers: the KV pool, RAM and disk."""
