"""Speed and memory of the methods on arrays, against the installed peers: `make bench`."""
