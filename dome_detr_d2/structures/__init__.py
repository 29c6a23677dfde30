"""The data types that the whole package shares."""
