"""`python -m kubejoin.lab` installs all that the tests need."""

import sys
from argparse import ArgumentParser

from .cache import cache_dir
from .errors import LabError
from .preinstall import preinstall

if __name__ == "__main__":
    parser = ArgumentParser("python -m kubejoin.lab", description="Install all that the tests need.")
    parser.add_argument(
        "--fleet", action="store_true", help="also what only `make test-fleet` and `make test-guides` need"
    )
    fleet = parser.parse_args().fleet
    sys.stderr.write(f"Installing what the lab lacks into {cache_dir()}\n")
    try:
        preinstall(fleet=fleet)
    except LabError as error:
        sys.exit(f"error: {error}")
