"""One real program for each driver."""
