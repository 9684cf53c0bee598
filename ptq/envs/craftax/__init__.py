"""Craftax and Craftax-Classic."""
