"""ARM, Entra and `az`. The fake IMDS ships in `forewarn_sim`, since the demo needs it."""
