"""Pictures and audio as files: where they come from, and their pixels and samples."""
