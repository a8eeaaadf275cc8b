"""What the control plane and the operator's command share. It imports neither."""
