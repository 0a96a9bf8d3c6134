"""The base class, and one module a method: options, what follows from them, the CPU path."""
