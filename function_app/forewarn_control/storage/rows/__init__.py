"""Where each kind of value lives in the two tables. docs/architecture.md has the map."""
