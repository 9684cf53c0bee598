"""Run the README's sample as it is written, and check that it learns.

    python benchmarks/readme_sample.py

The exit status is 1 unless its final return is at least twice that of random play.
"""

import contextlib
import re
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

README = Path(__file__).resolve().parents[1] / "README.md"
RANDOM_RETURN = 1.5
LEAST_RETURN = 3 * RANDOM_RETURN


def main() -> None:
    text = README.read_text(encoding="utf-8")
    (sample,) = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    names: dict[str, Any] = {}
    began = time.perf_counter()
    # The sample writes a run folder, and would refuse one that is already there.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        exec(compile(sample, str(README), "exec"), names)
    seconds = time.perf_counter() - began

    final_return = names["result"].summary["mean_return"]
    print(f"Return {final_return:.2f} in {seconds:.0f} s. Random play earns {RANDOM_RETURN}.")
    if not final_return >= LEAST_RETURN:
        sys.exit(f"The sample does not learn: its return should be at least {LEAST_RETURN}.")


if __name__ == "__main__":
    main()
