"""`<tidings-inbox>`, the web component that shows an inbox on any page."""
