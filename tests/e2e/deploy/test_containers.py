"""The images, run by rootless podman with the settings of the compose files and the pod templates."""

import json
import shutil
import subprocess
import time

import pytest
from grant_client import GrantClient
from support import wait_until
from support.client import Box, Client
from support.container import Podman
from support.machine import BINARY, REPO
from support.server import SECRET, TOKEN

from .tools import (
    DOCKER,
    LONGEST_SHUTDOWN_SECONDS,
    claim_names,
    compose_command,
    compose_project,
    environment_of,
    pod_template,
    program,
    workload,
)

pytestmark = [pytest.mark.static_only, pytest.mark.needs_root("to give podman its own account and network")]

PORT, GRANT_PORT = 49983, 8090
ROUTER_PORT = 8888  # The one port that the sample policy of agent-sandbox's router lets it reach.
EFFECTIVE_CAPABILITIES = "sed -n 's/^CapEff:.//p' /proc/1/status"


def build_image(podman, tag, recipe, context):
    # The Docker format, because the OCI one drops HEALTHCHECK.
    options = ["--format=docker", "--pull-never", "--network=none", "--build-arg=BASE=localhost/busybox"]
    podman.run("build", *options, "--tag", tag, "--file", shutil.copy(recipe, context), context)


@pytest.fixture(scope="module")
def podman():
    """Holds the images `busybox`, a stand-in for the public one, and `sbx-server`."""
    busybox = program("busybox")
    with Podman() as podman:
        root = podman.make_directory("busybox")
        (root / "bin").mkdir()
        shutil.copy(busybox, root / "bin")
        steps = [
            'RUN ["/bin/busybox", "--install", "-s", "/bin"]',
            "RUN mkdir -p /home && mkdir -p -m 1777 /tmp /var/tmp",
        ]
        (root / "Containerfile").write_text("\n".join(["FROM scratch", "COPY bin /bin", *steps]))
        podman.run("build", "--network=none", "--tag=busybox", root)

        checkout = podman.make_directory("checkout")
        (checkout / "build/release").mkdir(parents=True)
        shutil.copy(BINARY, checkout / "build/release/sbx-server")
        shutil.copy(REPO / ".dockerignore", checkout)
        build_image(podman, "sbx-server", DOCKER / "Dockerfile.binary", checkout)
        yield podman


class Container:
    """A detached container that shares the test's private network."""

    def __init__(self, podman, *arguments):
        self.podman = podman
        self.id = podman.run("run", "--detach", "--pull=never", "--network=host", *arguments).stdout.strip()
        wait_until(self._listens, "the start-up line")

    def _listens(self):
        log = self.podman.run("logs", self.id).stderr
        assert self.state()["Running"], log
        return "listening on" in log

    def state(self):
        return json.loads(self.podman.run("inspect", self.id).stdout)[0]["State"]

    def execute(self, *argv):
        return self.podman.run("exec", self.id, *argv).stdout

    def assert_stops_cleanly(self):
        started = time.time()
        self.podman.run("stop", "--time=3", self.id)  # Then SIGKILL, which would show as 137.
        assert self.state()["ExitCode"] == 0, f"after {time.time() - started:.1f} s"


@pytest.fixture
def run(podman, network):
    yield lambda *arguments: Container(podman, *arguments)
    podman.run("rm", "--all", "--force", "--time=0")


def compose_arguments(mode):
    """The service as `podman run` arguments, but for its ports and the limits that need cgroups.

    The image is always `sbx-server`, since building `sbx-images` would download packages.
    """
    service = compose_project(mode)["services"]["sandbox"]
    flags = {"cap_drop": "cap-drop", "cap_add": "cap-add", "security_opt": "security-opt", "tmpfs": "tmpfs"}
    arguments = [f"--{flag}={value}" for key, flag in flags.items() for value in service.get(key, [])]
    arguments += [f"--env={name}={value}" for name, value in service["environment"].items()]
    arguments += [f"--volume={volume['target']}" for volume in service.get("volumes", [])]
    if service.get("read_only"):
        arguments += ["--read-only", "--read-only-tmpfs=false"]
    assert service["image"] == ("sbx-images" if mode == "images" else "sbx-server")
    return [*arguments, f"--user={service.get('user', 0)}", "sbx-server"]


def dedicated_box(port=PORT):
    return Box(Client(port, TOKEN), "/v1", home=None)


def pool_box(**fields):
    (created,) = Client(PORT, TOKEN).post("/v1/sandboxes", json=fields).ok()["sandboxes"]
    assert created["confinement"] == "landlock"
    prefix = f"/v1/sandboxes/{created['id']}"
    return Box(Client(PORT, created["token"]), prefix, created["home"], info=created)


def assert_serves(box):
    box.write("note", "from the API")
    assert box.sh("cat note; echo ', and a command' >> note") == "from the API"
    assert box.read("note") == b"from the API, and a command\n"


@pytest.mark.parametrize("mode", ["dedicated", "pool", "images", "grant"])
def test_compose_insists_on_a_secret(mode):
    refused = subprocess.run(compose_command(mode), env={}, capture_output=True, text=True)
    assert refused.returncode != 0 and "required variable" in refused.stderr
    assert {TOKEN, SECRET} & set(compose_project(mode)["services"]["sandbox"]["environment"].values())


@pytest.mark.parametrize("mode", ["dedicated", "pool", "images", "grant"])
def test_compose_outwaits_the_longest_shutdown(mode):
    period = compose_project(mode)["services"]["sandbox"].get("stop_grace_period", "10s")
    assert int(period.removesuffix("s")) > LONGEST_SHUTDOWN_SECONDS


def assert_a_full_pool_fits(memory_bytes):
    """Fills the running pool, and gives its sandboxes' settings. A quarter of the memory must be spare."""
    host = Client(PORT, TOKEN)
    made = host.post("/v1/sandboxes", json={"count": 4096}).ok()
    assert made["rejected"] > 0
    sandboxes = [host.get(f"/v1/sandboxes/{each['id']}").ok() for each in made["sandboxes"]]
    assert sum(each["max_mem_mb"] for each in sandboxes) <= (memory_bytes >> 20) * 3 / 4
    return sandboxes


@pytest.mark.parametrize("name", ["pool", "images"])
def test_a_full_compose_pool_stays_within_its_limits(run, name):
    service = compose_project(name)["services"]["sandbox"]
    run(*compose_arguments(name))
    sandboxes = assert_a_full_pool_fits(int(service["mem_limit"]))
    assert sum(each["max_procs"] for each in sandboxes) <= service["pids_limit"] * 3 / 4


def assert_serves_without_images():
    host = Client(PORT, TOKEN)
    reason = host.get("/health").ok()["unavailable"]["images"]
    assert reason in host.post("/v1/sandboxes", json={"image": "any"}).error(400)
    assert_serves(pool_box())
    return reason


def test_a_rootless_engine_gives_no_images_and_the_server_says_so(run):
    run(*compose_arguments("images"))
    assert "user namespace" in assert_serves_without_images()


def test_the_grant_service_is_cut_off_and_bounded():
    project = compose_project("grant")
    service = project["services"]["sandbox"]
    assert [project["networks"][name].get("internal") for name in service["networks"]] == [True]
    assert "ports" not in service
    assert all(float(service[limit]) > 0 for limit in ("mem_limit", "cpus", "pids_limit"))


@pytest.mark.parametrize(("mode", "make_box"), [("dedicated", dedicated_box), ("pool", pool_box)])
def test_the_image_serves_as_pid_1_and_stops_within_3_s(run, podman, mode, make_box):
    container = run(*compose_arguments(mode))
    assert container.execute("cat", "/proc/1/comm") == "sbx-server\n"
    podman.run("healthcheck", "run", container.id)
    box = make_box()
    assert_serves(box)
    with box.start("trap '' TERM; echo deaf; sleep 100") as stubborn:
        stubborn.until("deaf")
        container.assert_stops_cleanly()
        assert stubborn.result().exit["reason"] == "shutdown"


def test_grant_mode_runs_with_a_read_only_root_and_no_capabilities(run, podman):
    container = run(*compose_arguments("grant"))
    assert container.execute("cat", "/proc/1/comm") == "sbx-server\n"
    assert int(container.execute("sh", "-c", EFFECTIVE_CAPABILITIES), 16) == 0
    assert container.execute("awk", '$2 == "/" {print $4}', "/proc/1/mounts").startswith("ro,")
    podman.run("healthcheck", "run", container.id)

    backend = GrantClient(f"http://127.0.0.1:{GRANT_PORT}", SECRET)
    backend.write("job/input", b"one two")
    answer = backend.call("exec", {"argv": ["sh", "-c", "wc -w < input | tee output"], "workdir": "job"})
    assert (answer["ok"], answer["stdout"], backend.read("job/output")) == (True, "2\n", b"2\n")
    container.assert_stops_cleanly()


def test_the_health_check_fails_without_a_server(podman):
    image = ["run", "--rm", "--network=none", f"--env=SBX_TOKEN={TOKEN}", "sbx-server"]
    assert podman.run(*image, "--version").stdout.startswith("sbx-server ")
    assert podman.run(*image, "health", check=False).returncode == 1


def test_the_entrypoint_example_adds_the_server_to_another_image(run, podman):
    build_image(podman, "example", DOCKER / "Dockerfile.entrypoint", podman.make_directory("example"))
    container = run(f"--env=SBX_TOKEN={TOKEN}", "example")
    assert dedicated_box().sh("pwd") == "/workspace\n"
    container.assert_stops_cleanly()


def pod_arguments(pod, container, volumes):
    """One container of a pod as `podman run` arguments. Every image but ours becomes `busybox`."""
    security = pod.get("securityContext", {}) | container["securityContext"]
    arguments = [f"--user={security['runAsUser']}", "--entrypoint="]
    if not security["allowPrivilegeEscalation"]:
        arguments.append("--security-opt=no-new-privileges")
    for verb in ("drop", "add"):
        arguments += [f"--cap-{verb}={name}" for name in security["capabilities"].get(verb, [])]
    variables = environment_of(container, {"apps.kubernetes.io/pod-index": "2"})
    arguments += [f"--env={name}={value}" for name, value in variables.items()]
    for mount in container["volumeMounts"]:
        source = volumes[mount["name"]] / mount.get("subPath", "")
        arguments.append(f"--volume={source}:{mount['mountPath']}:{'ro' if mount.get('readOnly') else 'rw'}")
    image = "sbx-server" if container["image"] in ("sbx-server", "sbx-images") else "busybox"
    return [*arguments, f"--workdir={container.get('workingDir', '/')}", image, *container["command"]]


@pytest.fixture
def start_pod(run, podman, request):
    """start_pod(name) does the kubelet's work for that manifest. It gives the container and the volumes."""

    def start(name):
        pod, volumes = pod_template(name), {}
        for volume in [*pod["volumes"], *({"name": claim} for claim in claim_names(name))]:
            # An emptyDir is open to all, and a new file system is root's.
            mode = 0o777 if volume.keys() & {"emptyDir", "secret"} else 0o755
            directory = podman.make_directory(f"{request.node.name}-{volume['name']}", mode)
            volumes[volume["name"]] = directory
            if "secret" in volume:
                (directory / "token").write_text(TOKEN)
                (directory / "token").chmod(volume["secret"]["defaultMode"])
                shutil.chown(directory / "token", podman.account.pw_uid, podman.account.pw_gid)

        for step in pod.get("initContainers", []):
            podman.run("run", "--rm", "--network=none", *pod_arguments(pod, step, volumes))
        (main,) = pod["containers"]
        container = run(*pod_arguments(pod, main, volumes))
        probe = Client(main["ports"][0]["containerPort"]).get(main["readinessProbe"]["httpGet"]["path"])
        assert probe.status == 200
        return container, volumes

    return start


def test_the_pool_pod_copies_the_server_into_an_image_that_lacks_it(start_pod):
    container, _ = start_pod("pool")
    assert_serves_without_images()
    container.assert_stops_cleanly()


def test_the_agent_sandbox_pod_serves_where_the_router_looks(start_pod):
    container, _ = start_pod("agent-sandbox")
    assert_serves(dedicated_box(ROUTER_PORT))
    container.assert_stops_cleanly()


def test_the_agent_sandbox_template_asks_for_the_name_that_the_router_resolves():
    assert workload("agent-sandbox").get("service") is True


@pytest.mark.parametrize("name", ["pool", "images"])
def test_a_full_pool_pod_stays_within_its_memory_limit(start_pod, name):
    (host,) = pod_template(name)["containers"]
    start_pod(name)
    assert_a_full_pool_fits(int(host["resources"]["limits"]["memory"].removesuffix("Gi")) << 30)


def test_a_pool_pods_sandboxes_keep_their_files_off_the_nodes_disk(start_pod):
    _, volumes = start_pod("pool")
    pool_box(shared_tmp=True).sh("touch ~/written /tmp/written /var/tmp/written")
    assert len(list(volumes["homes"].rglob("written"))) == 3
