"""Finds and runs the outside programs of these tests, and reads the deployment files."""

import json
import re
import shutil
import subprocess

import pytest
import yaml
from support.machine import REPO, SYSTEM_PATH
from support.server import SECRET, TOKEN

DOCKER = REPO / "docker"
SEARCH_PATH = f"{REPO}/.toolchain/deploy/bin:{SYSTEM_PATH}"
LONGEST_SHUTDOWN_SECONDS = 25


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


def workload(name):
    """The spec of the last object in docker/kubernetes/<name>.yaml."""
    *_, last = yaml.safe_load_all((DOCKER / f"kubernetes/{name}.yaml").read_text())
    return last["spec"]


def pod_template(name):
    spec = workload(name)
    return (spec.get("template") or spec["podTemplate"])["spec"]


def claim_names(name):
    """The volumes that a StatefulSet adds to each of its pods."""
    return [claim["metadata"]["name"] for claim in workload(name).get("volumeClaimTemplates", [])]


def granted_capabilities(name):
    """All that the container of that manifest has."""
    (container,) = pod_template(name)["containers"]
    capabilities = container["securityContext"]["capabilities"]
    assert capabilities["drop"] == ["ALL"]
    return capabilities["add"]


def environment_of(container, labels):
    """A container's variables, as the kubelet resolves them in a pod with these labels."""
    variables = {}
    for each in container.get("env", []):
        if "value" in each:
            value = re.sub(r"\$\((\w+)\)", lambda name: variables.get(name[1], name[0]), each["value"])
        elif field := each["valueFrom"].get("fieldRef"):
            value = labels[re.fullmatch(r"metadata\.labels\['(.*)'\]", field["fieldPath"])[1]]
        else:
            value = TOKEN
        variables[each["name"]] = value
    return variables
