"""``python -m nabu_rings``, for where the script is not on the path."""

from .cli import main

if __name__ == "__main__":
    main(prog_name="nabu-rings")
