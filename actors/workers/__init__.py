"""Worker processes, in which the work that a client can make costly has a budget and can be stopped."""
