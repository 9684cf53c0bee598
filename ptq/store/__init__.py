"""What keeps stored runs readable: the names of classes on disk, and upgrades."""
