import subprocess
import sys

PROGRAM = """
import gc
import app.main

assert not [each for each in gc.get_objects() if isinstance(each, type) and each.__name__ == "V1Pod"]
from kubernetes_asyncio.client import V1Pod
"""


def test_service_loads_no_generated_models_and_leaves_them_importable():
    finished = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stderr
