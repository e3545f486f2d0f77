"""The manifests, against a real Kubernetes control plane. No kubelet runs, so no pod starts."""

import itertools
import json
import os
import subprocess
import sys

import pytest
from support import wait_until
from support.machine import REPO

from .tools import (
    DOCKER,
    LONGEST_SHUTDOWN_SECONDS,
    claim_names,
    environment_of,
    granted_capabilities,
    pod_template,
    program,
    workload,
)

pytestmark = pytest.mark.static_only

ETCD = "http://127.0.0.1:2379"
API_SERVER = "https://127.0.0.1:6443"


@pytest.fixture
def kubectl(machine):
    """Runs kubectl against a fresh API server, and gives the CompletedProcess."""
    client = [program("kubectl"), "--kubeconfig=kubeconfig", "--cache-dir=cache"]
    cluster = {"server": API_SERVER, "certificate-authority": "certificates/apiserver.crt"}
    kubeconfig = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": "admin"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        "current-context": "test",
    }
    machine.path("kubeconfig").write_text(json.dumps(kubeconfig))
    machine.path("tokens").write_text("admin,admin,1,system:masters\n")
    machine.sh(f"{sys.prefix}/bin/openssl genrsa -out key.pem 2048")
    options = {
        "etcd-servers": ETCD,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "cert-dir": "certificates",
        "token-auth-file": "tokens",
        "service-account-issuer": "test",
        "service-account-key-file": "key.pem",
        "service-account-signing-key-file": "key.pem",
        "disable-admission-plugins": "ServiceAccount",  # No controller makes the default account.
    }
    with machine.path("log").open("w") as log:
        machine.popen(
            [program("etcd"), f"--listen-client-urls={ETCD}", f"--advertise-client-urls={ETCD}"],
            stderr=subprocess.DEVNULL,
        )
        flags = [f"--{name}={value}" for name, value in options.items()]
        api_server = machine.popen([program("kube-apiserver"), *flags], stderr=log)

    def run(*arguments, input=None):
        return machine.run([*client, *arguments], input=input)

    def ready():
        assert api_server.poll() is None, machine.path("log").read_text()[-3000:]
        return run("get", "--raw=/readyz").returncode == 0 and run("get", "ns/default").returncode == 0

    wait_until(ready, "kube-apiserver", timeout=180)
    return run


def create_pod(kubectl, template, security_level):
    """Asks for the template's pod in a namespace that enforces that Pod Security Standard."""
    label = f"pod-security.kubernetes.io/enforce={security_level}"
    assert kubectl("label", "--overwrite", "ns/default", label).returncode == 0
    spec = pod_template(template)
    for name in claim_names(template):
        spec["volumes"].append({"name": name, "persistentVolumeClaim": {"claimName": name}})
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": template}, "spec": spec}
    return kubectl("create", "--dry-run=server", "--validate=strict", "-f-", input=json.dumps(pod))


def test_the_api_server_accepts_the_manifests(kubectl):
    for name in ("pool", "images", "network-policy"):
        manifest = (DOCKER / f"kubernetes/{name}.yaml").read_text()
        applied = kubectl("apply", "--validate=strict", "-f-", input=manifest)
        assert (applied.returncode, applied.stderr) == (0, "")
        misspelt = kubectl("apply", "--validate=strict", "-f-", input=manifest.replace("ports:", "prots:"))
        assert misspelt.returncode != 0 and "prots" in misspelt.stderr
    stored = kubectl("get", "service,statefulset,networkpolicy", "--output=name")
    assert stored.stdout.count("/sbx-") == 5, stored.stderr

    # The admission plug-in sees a namespace's new label a moment after it is stored.
    wait_until(lambda: "violates PodSecurity" in create_pod(kubectl, "pool", "restricted").stderr)
    dedicated = create_pod(kubectl, "agent-sandbox", "restricted")
    assert dedicated.returncode == 0, dedicated.stderr
    wait_until(
        lambda: create_pod(kubectl, "pool", "baseline").returncode == 0, "the baseline level to admit it"
    )
    assert "violates PodSecurity" in create_pod(kubectl, "images", "baseline").stderr
    wait_until(lambda: create_pod(kubectl, "images", "privileged").returncode == 0, "that level to admit it")


@pytest.fixture
def replicas(machine, kubectl):
    """The pods that the real controllers make of both pools, scaled until an index has two digits."""
    flags = ["--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0"]
    flags.append("--controllers=statefulset-controller,ephemeral-volume-controller")
    machine.popen([program("kube-controller-manager"), *flags], stderr=subprocess.DEVNULL)
    for name in ("pool", "images"):
        assert kubectl("apply", "-f-", input=(DOCKER / f"kubernetes/{name}.yaml").read_text()).returncode == 0
        assert kubectl("scale", f"statefulset/sbx-{name}", "--replicas=12").returncode == 0
    wait_until(lambda: len(list_objects(kubectl, "pods")) == 24, "the replicas", timeout=120)
    return list_objects(kubectl, "pods")


def list_objects(kubectl, kind):
    return json.loads(kubectl("get", kind, "--output=json").stdout)["items"]


def test_no_two_replicas_share_a_uid(replicas):
    ranges = []
    for pod in replicas:
        variables = environment_of(*pod["spec"]["containers"], pod["metadata"]["labels"])
        first, last = map(int, variables.get("SBX_UID_RANGE", "20000-59999").split("-"))
        assert last - first > int(variables["SBX_CAPACITY"])
        ranges.append((first, last))
        if pod["metadata"]["name"].startswith("sbx-images"):
            first, last = map(int, variables["SBX_IMAGE_ID_RANGE"].split("-"))
            assert (last - first) >> 16 > int(variables["SBX_CAPACITY"]) and last < 2**31
            ranges.append((first, last))
    assert all(lower[1] < higher[0] for lower, higher in itertools.pairwise(sorted(ranges)))


def test_each_replica_gets_a_disk_that_fills_up_instead_of_evicting_it(kubectl, replicas):
    volumes = [volume for pod in replicas for volume in pod["spec"]["volumes"]]
    assert not any("sizeLimit" in volume.get("emptyDir", {}) for volume in volumes)
    wait_until(lambda: len(list_objects(kubectl, "pvc")) == len(replicas), "a claim for each replica")
    claims = [claim["metadata"] for claim in list_objects(kubectl, "pvc")]
    goes_with_its_pod = {claim["name"]: "ownerReferences" in claim for claim in claims}
    homes = {f"sbx-pool-{index}-homes": True for index in range(12)}
    assert goes_with_its_pod == homes | {f"data-sbx-images-{index}": False for index in range(12)}


@pytest.mark.parametrize("name", ["pool", "images"])
def test_the_network_policy_selects_the_hosts(name):
    (rule,) = workload("network-policy")["podSelector"]["matchExpressions"]
    labels = workload(name)["template"]["metadata"]["labels"]
    assert rule["operator"] == "In" and labels[rule["key"]] in rule["values"]


@pytest.mark.parametrize("name", ["pool", "images", "agent-sandbox"])
def test_a_pod_outwaits_the_longest_shutdown(name):
    assert pod_template(name)["terminationGracePeriodSeconds"] > LONGEST_SHUTDOWN_SECONDS


@pytest.mark.parametrize("missing", granted_capabilities("pool"))
def test_pool_mode_needs_each_capability_that_the_manifest_grants(start_server, missing):
    others = [name for name in granted_capabilities("pool") if name != missing]
    server = start_server("pool", caps=others, fails=True)
    assert server.exit_status == 1 and missing in server.log


@pytest.mark.needs_root("pool mode gives each sandbox a uid")
@pytest.mark.release_check
def test_the_pool_tests_pass_with_exactly_those_capabilities():
    argv = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/e2e/pool"]
    argv += ["-m", "not scale", "--ignore=tests/e2e/pool/test_container.py"]
    argv += ["-k", "not -private"]  # The manifest offers no private view.
    env = os.environ | {"SBX_TEST_CAPS": ",".join(granted_capabilities("pool"))}
    done = subprocess.run(argv, cwd=REPO, env=env, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stdout[-8000:]
