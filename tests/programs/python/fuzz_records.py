"""An ordinary Atheris script for records.py."""

import os
import sys

import atheris

with atheris.instrument_imports():
    import records


def run(data):
    if "OBEY" in os.environ:
        records.obey(data)
    elif len(data) >= 8:
        records.parse(data)


atheris.Setup(sys.argv, run)
atheris.Fuzz()
