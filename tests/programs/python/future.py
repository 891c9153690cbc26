"""Writes a copy of this interpreter whose exported Py_Version says 3.99. Usage: future.py COPY"""

import ctypes
import os
import sys

address = ctypes.addressof(ctypes.c_ulong.in_dll(ctypes.pythonapi, "Py_Version"))
with open(sys.executable, "rb") as original, open("/proc/self/maps") as maps:
    image = bytearray(original.read())
    for span, _, offset, *_ in map(str.split, maps):
        start, end = (int(bound, 16) for bound in span.split("-"))
        if start <= address < end:
            image[int(offset, 16) + address - start + 2] = 99
with open(sys.argv[1], "wb") as copy:
    copy.write(image)
os.chmod(sys.argv[1], 0o755)
