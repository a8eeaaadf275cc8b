"""What the control plane's routes and the dashboard's server share."""
