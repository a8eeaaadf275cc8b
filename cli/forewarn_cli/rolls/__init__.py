"""`forewarn roll`, `drain` and `undrain`."""
