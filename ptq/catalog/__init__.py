"""The agents that recipes offer: each group of flags beside the builder that reads it."""
