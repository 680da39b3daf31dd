"""A reader that dies as a C library does. The child process imports it from here."""

import os

from supermesh_core.io.formats.protocol import ResultReader


class CrashingReader(ResultReader):
    def read_step(self, step_index):
        os._exit(139)
