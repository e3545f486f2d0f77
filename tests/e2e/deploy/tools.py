"""Finds and runs the outside programs of these tests, and reads the deployment files."""

import json
import shutil
import subprocess

import pytest
import yaml
from support.machine import REPO, SYSTEM_PATH
from support.server import SECRET, TOKEN

DOCKER = REPO / "docker"
SEARCH_PATH = f"{REPO}/.toolchain/deploy/bin:{SYSTEM_PATH}"


def program(name):
    """The program's path. Skips the test where there is none."""
    return shutil.which(name, path=SEARCH_PATH) or pytest.skip(f"needs {name}")


def output_of(*argv, **options):
    """What a command that must succeed prints."""
    done = subprocess.run(argv, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)
    assert done.returncode == 0, f"{argv}: {done.stdout[-4000:]}{done.stderr[-4000:]}"
    return done.stdout


def compose_command(mode):
    return [program("docker-compose"), "--file", DOCKER / f"compose/{mode}.yaml", "config", "--format=json"]


def compose_project(mode):
    """A compose file, as docker-compose itself understands it."""
    secrets = {"SBX_TOKEN": TOKEN, "SANDBOX_AUTH_SECRET": SECRET}
    return json.loads(output_of(*compose_command(mode), env=secrets))


def pod_template(name):
    """The pod spec in docker/kubernetes/<name>.yaml."""
    *_, workload = yaml.safe_load_all((DOCKER / f"kubernetes/{name}.yaml").read_text())
    return (workload["spec"].get("template") or workload["spec"]["podTemplate"])["spec"]
