"""Reaching the control plane."""
