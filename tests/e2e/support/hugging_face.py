"""Points the unmodified huggingface_hub at a stand-in for the Jobs API, with the manual's own code."""

import contextlib
import re
import shutil

import huggingface_hub
from huggingface_hub import _sandbox, constants, hf_api

from .jobs import Jobs
from .machine import BINARY, REPO


def run_manual(heading):
    """Runs the Python example under that heading of the manual, and gives its variables."""
    section = (REPO / "docs/hugging-face.md").read_text().partition(f"# {heading}\n")[2]
    variables = {}
    exec(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1], variables)
    return variables


@contextlib.contextmanager
def client_on_stand_in(tmp_path, monkeypatch):
    with contextlib.closing(Jobs(tmp_path)) as stand_in:
        for name, value in stand_in.environment.items():
            monkeypatch.setenv(name, value)
        # These stand for HF_ENDPOINT and HF_HOME, which the library has read by now.
        monkeypatch.setattr(constants, "ENDPOINT", stand_in.url)
        monkeypatch.setattr(hf_api.api, "endpoint", stand_in.url)
        monkeypatch.setattr(constants, "HF_HOME", str(tmp_path))
        monkeypatch.setattr(constants, "AGENT_HARNESSES_PATH", str(tmp_path / "harnesses.json"))
        huggingface_hub.close_session()

        # The manual sets these two; monkeypatch puts them back.
        monkeypatch.setattr(constants, "SANDBOX_SERVER_BUCKET", constants.SANDBOX_SERVER_BUCKET)
        monkeypatch.setattr(_sandbox, "SANDBOX_SERVER_SHA256", _sandbox.SANDBOX_SERVER_SHA256)
        shutil.copy(BINARY, tmp_path / "sbx-server")
        monkeypatch.chdir(tmp_path)
        run_manual("Point the client at the binary")
        yield stand_in
        huggingface_hub.close_session()
