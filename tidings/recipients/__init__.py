"""Recipients in files: `tidings recipients import` and `export`."""
