"""The page behind `seen_url`."""
