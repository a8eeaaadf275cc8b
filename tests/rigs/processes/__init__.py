"""Real agents and a real control plane, as processes under a fake IMDS."""
