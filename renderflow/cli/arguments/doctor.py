"""The arguments of `doctor`."""

from argparse import ArgumentParser

from .common import add_cycles_device_argument, add_network_arguments


def add_doctor_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "Paste the output into a bug report. The exit status is 1 if a check fails."
    add_cycles_device_argument(parser)
    add_network_arguments(parser)
