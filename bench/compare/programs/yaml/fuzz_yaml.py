"""Loads the input as YAML. No exception counts as a failure, so that neither engine loses time to restarts."""

import contextlib
import sys

import atheris

with atheris.instrument_imports():
    import yaml


def load(data: bytes) -> None:
    with contextlib.suppress(Exception):
        yaml.safe_load(data)


atheris.Setup(sys.argv, load)
atheris.Fuzz()
