"""Where the control plane runs: Azure Functions, or one local process."""
