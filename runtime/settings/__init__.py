"""What an operator can set, and how flags, variables and files are read."""
