"""Execute the notebooks here, and write copies with their outputs to build/notebooks. Any error ends the run."""

import tempfile
import time
from pathlib import Path

import nbformat
from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient

HERE = Path(__file__).resolve().parent
OUT = HERE.parent / "build" / "notebooks"

OUT.mkdir(parents=True, exist_ok=True)
for path in sorted(HERE.glob("*.ipynb")):
    began, notebook = time.perf_counter(), nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as private:
        kernel = AsyncKernelManager(transport="ipc", ip=f"{private}/kernel")  # so that it opens no port
        NotebookClient(notebook, kernel, timeout=120).execute(cwd=str(HERE), cleanup_kc=True)
    nbformat.write(notebook, OUT / path.name)
    print(f"{path.name}: {time.perf_counter() - began:.1f} s")
