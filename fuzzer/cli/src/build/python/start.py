# main.c runs this with -c. It runs the script that the first argument names, as Python itself would.
def _start() -> None:
    import os
    import sys

    del globals()["_start"], sys.argv[0]
    script = globals()["__file__"] = sys.argv[0]
    if sys.path[0] == "":
        sys.path[0] = os.path.dirname(os.path.realpath(script))

    from atheris.instrument_bytecode import Instruction

    # Atheris 3 numbers a function's edges in the order of a set that is hashed by address. All of Kraken's processes
    # must give an edge the same number.
    if "__hash__" in vars(Instruction):
        Instruction.__hash__ = lambda self: getattr(self.positions, "lineno", None) or 0

    with open(script, "rb") as file:
        code = compile(file.read(), script, "exec")
    exec(code, globals())


_start()
