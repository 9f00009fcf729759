"""The entry point of `python -m renderflow`."""

from .cli import main

if __name__ == "__main__":  # the worker processes of `dataset` also import this module
    raise SystemExit(main())
