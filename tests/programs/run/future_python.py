"""Writes, to the path in its argument, a copy of this interpreter that says that it is Python 3.99."""

import struct
import sys
from pathlib import Path

binary = Path(sys.executable).read_bytes()
version = struct.pack("<Q", sys.hexversion)
assert binary.count(version) == 1, "Py_Version cannot be told by its value"
copy = Path(sys.argv[1])
copy.write_bytes(binary.replace(version, struct.pack("<Q", 0x036300F0)))
copy.chmod(0o755)
