"""The adapter for gymnax and Foragax."""
