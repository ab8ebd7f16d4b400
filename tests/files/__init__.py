"""Stored files, and PDFs."""
