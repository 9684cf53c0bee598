"""Everything that knows the format of a run folder."""
