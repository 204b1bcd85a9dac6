"""An Atheris script with a custom mutator, for an extension that the test builds."""

import sys
import zlib

import atheris
import unpacker


def mutate(data, max_size, seed):
    plain = zlib.decompress(data) if data.startswith(b"\x78") else b"x"
    return zlib.compress(atheris.Mutate(plain, 64))


def run(data):
    if data.startswith(b"\x78"):
        unpacker.read(zlib.decompress(data))  # call


atheris.Setup(sys.argv, run, custom_mutator=mutate, internal_libfuzzer=True)
atheris.Fuzz()
