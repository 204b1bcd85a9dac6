"""Prints, as JSON, what mod.rs needs to know of this interpreter."""

import importlib.util
import json
import sys
import sysconfig
from pathlib import Path

# An interpreter that is linked statically may still have a shared library, in one of these folders.
folder = Path(sysconfig.get_config_var("LIBDIR"))
folders = [folder, folder / (sysconfig.get_config_var("MULTIARCH") or ""), Path(sys.base_prefix, "lib")]
version = sysconfig.get_config_var("LDVERSION")
libraries = [folder / f"libpython{version}.so.1.0" for folder in folders]
answer = {
    "executable": sys.executable,
    "version": version,
    "minor": sys.version_info[1],
    "library": next((str(library) for library in libraries if library.exists()), None),
    "has_atheris": importlib.util.find_spec("atheris") is not None,
}
json.dump(answer, sys.stdout)
