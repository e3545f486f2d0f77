"""huggingface_hub sends none of the new create fields, and gets them from the image's variables."""

import json

import pytest
from huggingface_hub import SandboxPool
from support import jobs as stand_in

from . import image

pytestmark = [pytest.mark.static_only, pytest.mark.needs_root("pool mode gives each sandbox a uid")]


def use_task_image(monkeypatch, variables):
    """Jobs start on the task image, with these variables as its ENV lines."""

    class TaskMachine(stand_in.Machine):
        def boot(self):
            super().boot()
            image.build(self)

        def popen(self, argv, **options):
            return super().popen(argv, **options | {"env": options.get("env", {}) | variables})

    monkeypatch.setattr(stand_in, "Machine", TaskMachine)


@pytest.mark.usefixtures("jobs", "private_view")
@pytest.mark.parametrize("defaults", [None, image.SHARED, image.PRIVATE], ids=["none", "shared", "private"])
def test_the_defaults_decide_whether_the_task_runs(monkeypatch, defaults):
    variables = {"PATH": image.PATH, "SBX_PASS_ENV": "PATH"}
    use_task_image(
        monkeypatch, variables | ({"SBX_SANDBOX_DEFAULTS": json.dumps(defaults)} if defaults else {})
    )
    enter = "cd /testbed" if defaults is image.PRIVATE else "cp -r /testbed repo && cd repo"
    with SandboxPool(sandboxes_per_host=2) as pool:
        sandbox = pool.create()
        sandbox.files.write("fix.diff", image.patch(0))
        result = sandbox.run(f"{enter} && git apply ~/fix.diff && python -m pytest -q", check=False)
        if defaults:
            assert result.exit_code == 0 and "3 passed" in result.stdout, result
        else:
            assert result.exit_code != 0 and "Permission denied" in result.stderr, result
        if defaults is image.PRIVATE:
            assert b"author-0" in sandbox.files.read("/testbed/calc.py")
