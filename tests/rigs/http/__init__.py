"""The control plane behind its routes on loopback, its clients, and a fake Azure around it."""
