"""The same service, built on three popular task queues.

Each peer makes Tidings' promise: a row and a confirmed publish before the 202, a check for "already sent"
before the send, and a recorded outcome before the ack. None has auth, signatures, metrics or logs.
"""
