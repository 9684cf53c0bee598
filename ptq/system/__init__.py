"""The process, its devices and its terminal."""
