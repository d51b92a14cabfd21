"""A command on a real pseudo-terminal, as a person would have it."""

import fcntl
import os
import re
import select
import struct
import subprocess
import termios
import time
from contextlib import suppress

from tests.backends.processes import PATIENCE_S


class Terminal:
    def __init__(self, words, **options):
        self.master, slave = os.openpty()
        self.resize(24, 80)
        self.seen, self._read_to = "", 0
        self.modes = termios.tcgetattr(slave)
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *map(str, words)],
            stdin=slave,
            stdout=slave,
            stderr=slave,
            **options,
        )
        os.close(slave)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.hang_up()

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, pattern, patience_s=PATIENCE_S):
        """The match, in what has been shown since the last one."""
        end_s = time.monotonic() + patience_s
        while not (match := re.compile(pattern).search(self.seen, self._read_to)):
            is_ready = select.select([self.master], [], [], max(end_s - time.monotonic(), 0))[0]
            data = b""
            with suppress(OSError):
                data = os.read(self.master, 65536) if is_ready else b""
            assert data, f"no {pattern!r} in {self.seen!r}"
            self.seen += data.decode(errors="replace")
        self._read_to = match.end()
        return match

    def ask(self, command):
        """One line of output from a command to the shell."""
        self.type(f'echo "={{$({command})}}="\n')
        return self.expect(r"=\{([^$\n]*)\}=")[1]

    def hang_up(self):
        if self.master >= 0:
            os.close(self.master)
            self.master = -1

    def wait(self):
        return self.process.wait(PATIENCE_S)
