"""Request streams: synthetic or recorded, and transformed by sites, groups and events."""
