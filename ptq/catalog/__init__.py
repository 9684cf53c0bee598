"""The table of agents, and the flags that choose and size them."""
