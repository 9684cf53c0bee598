"""Parts put together."""
