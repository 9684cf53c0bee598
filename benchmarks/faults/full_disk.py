"""Run on a disk with less and less room, then make room and resume.

    unshare -rm sh -c 'mount -t tmpfs -o size=8m tmpfs /mnt &&
        python benchmarks/faults/full_disk.py /mnt'

The folder's file system is filled up, so one of over 64 MiB is refused.
"""

import shutil
import subprocess
import tempfile
from pathlib import Path

import tyro
from common import SMALL, command, finish

JOB = f"{SMALL} --checkpoint-every 4096 --keep-checkpoints 2"
STEPS = 16_384


def main(folder: Path, /, trials: int = 12) -> None:
    """Measure.

    Args:
        folder: On a small file system of its own.
        trials: Sizes of the free space, from none to what a finished run takes.
    """
    if shutil.disk_usage(folder).total > 2**26:
        raise SystemExit(f"{folder} is on too large a file system to fill")
    stopped = 0
    unclear = 0
    differing = 0
    with tempfile.TemporaryDirectory(dir=folder) as own:
        out = Path(own, "run")
        ballast = Path(own, "ballast")
        free = shutil.disk_usage(own).free
        alone = finish(JOB, out, STEPS)
        needed = free - shutil.disk_usage(own).free
        for trial in range(trials):
            shutil.rmtree(out)
            room = needed * trial // (trials - 1)
            ballast.write_bytes(bytes(free - room))
            result = subprocess.run(command(JOB, out, STEPS), capture_output=True, text=True)
            last = result.stderr.splitlines()[-1]
            print(f"{room // 1024} KiB free: status {result.returncode}, {last}", flush=True)
            failed = result.returncode != 0
            explained = last.startswith("error:") and "space" in last
            if failed:
                stopped += 1
            if "Traceback" in result.stderr or (failed and not explained):
                unclear += 1
            ballast.unlink()
            if finish(JOB, out, STEPS) != alone:
                differing += 1
    print(f"{stopped} of {trials} runs stopped, {unclear} unclearly; {differing} differ on resume")
    # If no run stopped, the disk was never full and nothing was shown.
    raise SystemExit(1 if unclear or differing or not stopped else 0)


if __name__ == "__main__":
    tyro.cli(main)
