"""Reading a student's file as editors really save it."""

import codecs
import importlib.util
import re
import sys
from pathlib import Path
from types import CodeType, ModuleType

MAX_SIZE = 1 << 20


def read_source(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(MAX_SIZE + 1)
    if len(data) > MAX_SIZE:
        raise ValueError(f"{path.name} is larger than an answer may be ({MAX_SIZE >> 10} KiB)")
    return decode_source(data)


def decode_source(data: bytes) -> str:
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError:  # an old Windows code page, which can only have changed comments and strings
        text = data.decode("cp1252", errors="replace")
    # A non-breaking space is what copying from a web page makes of indentation.
    return re.sub(r"\r\n?", "\n", text).replace("\N{NO-BREAK SPACE}", " ").rstrip("\x1a")


def _compile(path: Path) -> CodeType:
    text = read_source(path)
    try:
        return compile(text, str(path), "exec", dont_inherit=True)
    except IndentationError:
        # Lines typed with tabs, among the starter's spaces, looked right in an editor with tabs of four.
        spaced = re.sub(r"(?m)^[ \t]+", lambda indent: indent[0].expandtabs(4), text)
        return compile(spaced, str(path), "exec", dont_inherit=True)


def run_file(path: Path, name: str) -> ModuleType:
    """Run a Python answer as a new module."""
    sys.modules[name] = module = ModuleType(name)
    module.__file__ = str(path)
    exec(_compile(path), vars(module))
    return module


def load_extension(path: Path, name: str) -> ModuleType:
    """Run a compiled answer as a new module."""
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
