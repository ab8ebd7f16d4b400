"""The one request model that every dialect translates to and from."""
