"""Rolls. They only choose whose turn joins the queue: it is then own maintenance like any other."""
