"""The arithmetic of interruptions and VM-minutes, from history. Pure."""
