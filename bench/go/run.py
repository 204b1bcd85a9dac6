"""Compares `kraken go` with `go test -fuzz` on fuzz tests in Debian's packages. docs/benchmarks.md has the method."""

import argparse
import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

DEBIAN = Path("/usr/share/gocode")
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", "target")).absolute()
FOLDER = TARGET / "bench" / "go"
KRAKEN = Path(os.environ.get("KRAKEN_DIR", TARGET / "release")) / "kraken"


@dataclass
class Test:
    name: str
    module: str
    package: str
    function: str
    # The types of its arguments. The first is a string or a []byte, and each other has one byte.
    types: list[str]

    def folder(self) -> Path:
        return FOLDER / "src" / self.module / self.package


TESTS = [
    Test("go-toml", "github.com/pelletier/go-toml/v2", ".", "FuzzUnmarshal", ["[]byte"]),
    Test("goldmark", "github.com/yuin/goldmark", "fuzz", "Fuzz", ["string"]),
    Test("sh", "mvdan.cc/sh/v3", "syntax", "FuzzParsePrint", "string uint8 bool bool uint8".split() + 7 * ["bool"]),
]


def run(test: Test, *words: "str | Path") -> "subprocess.CompletedProcess[bytes]":
    variables = os.environ | {"GO111MODULE": "off", "GOPATH": f"{FOLDER}:{DEBIAN}", "PWD": str(test.folder())}
    return subprocess.run(words, cwd=test.folder(), env=variables, capture_output=True)


def restore_sources(test: Test) -> None:
    shutil.rmtree(FOLDER / "src" / test.module, ignore_errors=True)
    shutil.copytree(DEBIAN / "src" / test.module, FOLDER / "src" / test.module)


def for_go_test(test: Test, data: bytes) -> str:
    """Reads an input by the layout in docs/go.md, and not with Kraken's own code."""
    first, *others = test.types
    text = "".join(f"\\x{byte:02x}" for byte in data[len(others) :])
    lines = ["go test fuzz v1", f'{first}("{text}")']
    for kind, byte in zip(others, data.ljust(len(others), b"\0")):
        lines.append(f"{kind}({['false', 'true'][byte % 2] if kind == 'bool' else byte})")
    return "\n".join(lines) + "\n"


def fuzz_with_kraken(test: Test, work: Path, seconds: int) -> list[str]:
    ended = run(test, KRAKEN, "go", "--only", f"*{test.function}", "-j1", "-o", work, "--time", f"{seconds}s")
    if ended.returncode not in (0, 77):
        raise RuntimeError(ended.stderr.decode())
    return [for_go_test(test, file.read_bytes()) for file in work.glob("targets/*/corpus/*")]


def fuzz_with_go(test: Test, work: Path, seconds: int, *options: str) -> list[str]:
    """Go stops at its first failure, so it is started again on its corpus, without the failing input."""
    run(test, "go", "test", "-c", "-vet=off", f"-fuzz=^{test.function}$", "-o", work / "tests").check_returncode()
    flags = ["-test.run=^$", f"-test.fuzz=^{test.function}$", "-test.parallel=1", f"-test.fuzzcachedir={work}/corpus"]
    seeds = set(test.folder().glob("testdata/fuzz/*/*"))
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0.1:
        with open(work / "log", "ab") as log:
            log.write(run(test, work / "tests", *flags, *options, f"-test.fuzztime={left:.2f}s").stdout)
        for failing in set(test.folder().glob("testdata/fuzz/*/*")) - seeds:
            failing.unlink()
    return [file.read_text() for file in work.glob("corpus/*/*")]


def fuzz_with_tuned_go(test: Test, work: Path, seconds: int) -> list[str]:
    """By default Go may take a minute to minimise one new input, and fuzzes nothing meanwhile."""
    return fuzz_with_go(test, work, seconds, "-test.fuzzminimizetime=0")


ENGINES: dict[str, Callable[[Test, Path, int], list[str]]] = {
    "go": fuzz_with_go,
    "tuned": fuzz_with_tuned_go,
    "kraken": fuzz_with_kraken,
}


def statements(test: Test, work: Path, corpus: list[str]) -> int:
    """The statements of the module that the test's own seeds and `corpus` cover."""
    seeds = test.folder() / "testdata" / "fuzz" / test.function
    seeds.mkdir(parents=True, exist_ok=True)
    for index, content in enumerate(corpus):
        (seeds / f"found-{index}").write_text(content)
    flags = [f"-run=^{test.function}$", f"-coverpkg={test.module}/...", f"-coverprofile={work}/profile"]
    run(test, "go", "test", "-vet=off", *flags).check_returncode()
    blocks = (line.split() for line in (work / "profile").read_text().splitlines()[1:])
    return sum({place: int(size) for place, size, count in blocks if count != "0"}.values())


def trial(test: Test, engine: str, number: int, seconds: int) -> int:
    """Runs one trial, unless its result has been kept."""
    work = FOLDER / "trials" / f"{test.name}-{engine}-{seconds}s-{number}"
    result = work.with_suffix(".txt")
    if not result.exists():
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir(parents=True)
        restore_sources(test)
        fuzz = ENGINES.get(engine)
        result.write_text(str(statements(test, work, fuzz(test, work, seconds) if fuzz else [])))
    return int(result.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the packages; by default all")
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=60)
    options = parser.parse_args()
    print("| package | seeds | go test -fuzz | without minimising | Kraken | over the better median |")
    for test in (test for test in TESTS if not options.names or test.name in options.names):
        rounds = [[trial(test, one, n, options.seconds) for one in ENGINES] for n in range(options.trials)]
        *theirs, ours = zip(*rounds)
        cells = [f"{statistics.median(side):,.0f} ({min(side):,} to {max(side):,})" for side in (*theirs, ours)]
        ratio = statistics.median(ours) / max(statistics.median(side) for side in theirs)
        print(f"| {test.name} | {trial(test, 'seeds', 0, 0):,} | {' | '.join(cells)} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
