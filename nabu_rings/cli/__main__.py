"""``python -m nabu_rings.cli``, for where the script is not on the path."""

from . import main

if __name__ == "__main__":
    main(prog_name="nabu-rings")
