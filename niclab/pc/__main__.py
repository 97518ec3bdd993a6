"""`python -m niclab.pc QEMU`, as `Pc` runs it."""

import sys

from niclab.pc.board import main

main(sys.argv[1])
