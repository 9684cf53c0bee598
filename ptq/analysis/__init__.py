"""From run folders to statistics, tables and figures."""
