"""Pictures, audio and PDFs as files: where they come from, and their pixels, samples and text."""
