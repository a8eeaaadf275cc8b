"""The commands that run Forewarn on this machine. Only they import the rest of it."""
