"""What people read: status, an event's story, history and members. Nothing here writes."""
