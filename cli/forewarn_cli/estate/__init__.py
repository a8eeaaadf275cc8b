"""Adopting VMs that already run: enroll, unenroll and drill."""
