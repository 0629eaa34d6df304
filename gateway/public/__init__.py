"""Routes that need no key, since what reaches them carries its own signature."""
