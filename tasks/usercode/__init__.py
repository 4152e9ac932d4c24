"""The user's functions and modules, loaded from the very source that was hashed."""
