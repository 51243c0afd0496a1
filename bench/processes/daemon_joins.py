"""Measures the CPU time that pagerd takes for 90 clients to join, and for 900.

The clients are bare sockets that join one after another, and together want more than the pool.
"""

import ctypes
import fcntl
import os
import resource
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from bench.harness.arguments import PAGERD, parse_arguments
from bench.harness.report import Report

RUNS = 5
SLOT_BYTES = 3896
MFD_ALLOW_SEALING, F_ADD_SEALS, F_SEAL_SHRINK = 2, 1033, 2


def hello(floor: int, wanted: int) -> bytes:
    """As in libpager/share/protocol.h."""
    start = (0x72676170, 2)
    need = struct.pack("<IIQ8Q", *start, 2, 1, 0, floor, wanted, 0, 1, 0, 0)
    return struct.pack("<IIQ64s64s16x", *start, 1, b"bench", b"host") + need


def seconds_to_join(pagerd: Path, count: int) -> float:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        command = [str(pagerd), "--socket", f"{folder}/s", "--budget", "64MiB"]
        daemon = subprocess.Popen(command, env={"HOME": folder}, stderr=subprocess.DEVNULL)
        stack.enter_context(daemon)
        stack.callback(daemon.kill)
        time.sleep(1)  # A new daemon first waits for the clients of an earlier one.

        def spent() -> float:
            return int(Path(f"/proc/{daemon.pid}/schedstat").read_text().split()[0]) / 1e9

        slot = ctypes.CDLL(None).memfd_create(b"slot", MFD_ALLOW_SEALING)
        stack.callback(os.close, slot)
        os.ftruncate(slot, SLOT_BYTES)
        fcntl.fcntl(slot, F_ADD_SEALS, F_SEAL_SHRINK)
        before = spent()
        for _ in range(count):
            client = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            client.connect(f"{folder}/s")
            socket.send_fds(client, [hello(floor=4096, wanted=1 << 20)], [slot])
            if struct.unpack_from("<8xQ", client.recv(4096)) != (3,):
                sys.exit("pagerd did not answer with a grant")
        time.sleep(1)  # For the divisions that it has put off.
        return spent() - before


def main() -> int:
    pagerd = parse_arguments(__doc__).build / PAGERD
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    few, many = (
        statistics.median(seconds_to_join(pagerd, count) for _ in range(RUNS))
        for count in (90, 900)
    )
    report = Report()
    detail = f"{many * 1e3:.0f} ms and {few * 1e3:.0f} ms"
    report("CPU time for 900 to join / for 90", many / few, "at most", 15, detail)
    return report.close()


if __name__ == "__main__":
    sys.exit(main())
