"""The adapter for Gymnasium, and Atari through it."""
