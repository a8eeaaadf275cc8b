"""The control plane in this process, on a clock that the test moves, with scripted VMs."""
