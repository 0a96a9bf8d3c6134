"""A simulated scan with every kind of stripe, and the run of ``nabu-rings demo`` on it."""
