"""What users see through `curl` and `huggingface_hub`, the clients' own cost included."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ..box import Box, one_box
from ..checks import prints
from ..fixtures import KIB, MIB, Fixture
from ..host import PORT, Host
from ..jail import BenchError, output_of
from ..load import Answer, FileRange, Request, Sample, Timing
from ..probe import timed
from ..row import NO_SLOWER, Row, Setup, Trial, Unit
from .files import read

if TYPE_CHECKING:
    from huggingface_hub import Sandbox

URL = f"http://127.0.0.1:{PORT}"


def _curl(host: Host, request: Request, *options: str) -> tuple[int, int]:
    argv = ["curl", "-q", "-sSf", "-H", f"X-Sandbox-Token: {host.token}", *options, URL + request.target]
    bodies: list[bytes] = []
    span = timed(lambda: bodies.append(output_of(argv)))
    if "-o" not in options:
        host.expect(request.accepts(Answer(200, len(bodies[0]), bodies[0])), f"curl: {bodies[0][-300:]!r}")
    return span


def curl_exec(host: Host) -> Trial:
    request = one_box(host).exec("echo hi", prints(b"hi\n"))
    assert isinstance(request.body, bytes)
    body = request.body.decode()
    return lambda: Timing([_curl(host, request, "-d", body) for _ in range(host.scaled(16))]).median()


def _transfer(move: Callable[[Box, Fixture], tuple[int, int]]) -> Setup:
    """`move` leaves a copy of the file in the home."""

    def setup(host: Host) -> Trial:
        box, file = one_box(host), host.fixtures.blob(host.scaled(64 * MIB))

        def trial() -> Sample:
            span = move(box, file)
            box.expect_copy("copy", file)
            return Timing([span]).per_gib(file.size)

        return trial

    return setup


def curl_download(box: Box, file: Fixture) -> tuple[int, int]:
    return _curl(box.host, read(box, file), "-o", str(box.on_disk("copy")))


def curl_upload(box: Box, file: Fixture) -> tuple[int, int]:
    return _curl(box.host, box.write("copy", FileRange.whole(file)), "-T", str(file.path))


@contextmanager
def _client(host: Host) -> Iterator["Sandbox"]:
    """The unmodified client, attached to this server as it would be to a Job's."""
    # Imported here because it takes longer than most rows do.
    import httpx
    from huggingface_hub import HfApi, Sandbox
    from huggingface_hub._sandbox import _SandboxServer
    from huggingface_hub.errors import SandboxError

    os.environ["no_proxy"] = "*"
    server = _SandboxServer(
        job_id="bench",
        owner="bench",
        image=None,
        base_url=URL,
        nonce="",
        sandbox_token=host.token,
        api=HfApi(token="unused"),
        max_connections=16,
    )
    try:
        with Sandbox(
            id="bench", server=server, local_id=None, owns_sandbox=False, owns_server=True
        ) as sandbox:
            yield sandbox
    except (SandboxError, httpx.HTTPError) as error:
        raise BenchError(f"huggingface_hub: {error}") from error


def _calls(count: int, is_right: Callable[[Host, "Sandbox"], bool]) -> Setup:
    def setup(host: Host) -> Trial:
        def trial() -> Sample:
            with _client(host) as sandbox:

                def call() -> None:
                    host.expect(is_right(host, sandbox), "the client got a wrong result")

                return Timing([timed(call) for _ in range(host.scaled(count))]).median()

        return trial

    return setup


def client_run(_: Host, sandbox: "Sandbox") -> bool:
    return sandbox.run("echo hi").stdout == "hi\n"


def client_stream(host: Host, sandbox: "Sandbox") -> bool:
    log = host.fixtures.log()
    return sandbox.run(["cat", log.inside]).stdout.encode() == log.content


def client_files(host: Host, sandbox: "Sandbox") -> bool:
    content = host.fixtures.blob(KIB).content
    sandbox.files.write("/scratch/small", content)
    return sandbox.files.read("/scratch/small") == content


def client_download(box: Box, file: Fixture) -> tuple[int, int]:
    with _client(box.host) as sandbox:
        return timed(lambda: sandbox.files.download(file.inside, box.on_disk("copy")))


def client_upload(box: Box, file: Fixture) -> tuple[int, int]:
    with _client(box.host) as sandbox:
        return timed(lambda: sandbox.files.upload(file.path, box.path("copy")))


def _row(name: str, what: str, setup: Setup, unit: Unit = "s") -> Row:
    return Row(name, "routes", what, setup, NO_SLOWER, unit=unit)


ROWS = [
    _row("curl-exec", "exec with curl", curl_exec),
    _row("curl-download", "download with curl", _transfer(curl_download), "s/GiB"),
    _row("curl-upload", "upload with curl -T", _transfer(curl_upload), "s/GiB"),
    _row("client-run", "Sandbox.run", _calls(64, client_run)),
    _row("client-stream", "Sandbox.run with 8 MiB of output", _calls(2, client_stream)),
    _row("client-files", "files.write and files.read of 1 KiB", _calls(64, client_files)),
    _row("client-download", "files.download", _transfer(client_download), "s/GiB"),
    _row("client-upload", "files.upload", _transfer(client_upload), "s/GiB"),
]
