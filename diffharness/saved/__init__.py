"""A run on disk: written as it goes, read again, merged, and set beside an earlier one."""
