"""Getting alerts to people: grouping them into pages, and sending those."""
