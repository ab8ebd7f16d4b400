"""Replies that outlive their connection: stored responses, background responses and resumable streams."""
