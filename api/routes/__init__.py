"""The HTTP routes. Each module has a `blueprint` that the app registers."""
