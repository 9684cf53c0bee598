"""Fast learners, updated after every transition."""
