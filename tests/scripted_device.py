"""A device for the tests of a trial. Each child imports this, so it imports nothing heavy."""

import os
import time
from dataclasses import dataclass

MARK = b"\x03\x00\x8f\xbf"  # The encoding of s_setprio 3.


@dataclass
class Scripted:
    """A `Device` on which marked code does what `tuned` says, and other code what `plain` says."""

    tuned: str = ""
    plain: str = ""
    held: bytes = b""

    def open(self):
        pass

    def write(self, buffer, offset, data):
        self.held += data

    def run(self, code):
        match self.tuned if MARK in code else self.plain:
            case "crash":
                os.write(2, b"Memory access fault by GPU node-2\n")
                os.abort()
            case "hang":
                time.sleep(100)
            case "memory":
                raise MemoryError
            case "differ":
                return b"other"
            case "vary":
                return os.urandom(8)
            case "pid":
                return os.getpid()
        return self.held

    def time(self, code):
        return 2.0 if (MARK in code) == (self.tuned == "slow") else 1.0
