"""The preference page, which is also behind every unsubscribe link."""
