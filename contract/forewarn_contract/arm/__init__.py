"""Azure Resource Manager, as the control plane and the operator's command both call it."""
