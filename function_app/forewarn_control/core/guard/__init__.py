"""The guard decides whether an event may safely go ahead now. Start at `guard.py`."""
