"""Running the methods on arrays, files and clusters."""
