import json
import os
import subprocess
import sys

# The limit of the GPUs with the least shared memory for a block; an H100 allows 227 KiB.
MAX_SHARED_BYTES = 99 * 1024


def test_kernels_compile_for_h100():
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.gpu.compile_kernels"]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    shared_bytes = json.loads(process.stdout)
    assert len(shared_bytes) == 6
    assert max(shared_bytes.values()) <= MAX_SHARED_BYTES
