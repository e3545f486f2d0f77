import argparse
import os
import resource
import signal
import sys
import tempfile
import time
from pathlib import Path

from . import chart, report
from .jail import BenchError, remove_tree
from .results import Result
from .row import Row
from .rows import ROWS
from .runner import Runner

BUILD = Path(__file__).resolve().parents[2] / "build"


def program(text: str) -> Path:
    path = Path(text).resolve()
    if not path.is_file() or not os.access(path, os.X_OK):
        raise argparse.ArgumentTypeError(f"{text} is not a program")
    return path


def selection(text: str) -> list[Row]:
    names = set(text.split(","))
    if unknown := names - {row.name for row in ROWS} - {row.group for row in ROWS}:
        raise argparse.ArgumentTypeError(f"no row or group named {', '.join(sorted(unknown))}; see --list")
    return [row for row in ROWS if names & {row.name, row.group}]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description="Times sbx-server and checks its answers.")
    server = os.environ.get("SBX_SERVER") or str(BUILD / "release/sbx-server")
    load = os.environ.get("SBX_LOAD") or str(BUILD / "release/bench/sbx_load")
    add = parser.add_argument
    add("--server", type=program, default=server, metavar="BIN", help="default: the release build")
    add("--peer", type=program, metavar="BIN", help="another server to time beside it")
    add("--only", type=selection, default=ROWS, metavar="NAME,...", help="these rows or groups")
    add("--quick", action="store_true", help="one small round of each row: a check, not a measurement")
    add("--list", action="store_true", help="name the rows and stop")
    add("--out", type=Path, default=BUILD / "bench", metavar="DIR", help="for results.json and chart.svg")
    add("--scratch", type=Path, default="/var/tmp", metavar="DIR", help="a folder on the disk to measure")
    add("--load", type=program, default=load, help=argparse.SUPPRESS)
    return parser.parse_args()


def measure(options: argparse.Namespace, scratch: Path) -> list[Result]:
    runner = Runner(options.server, options.peer, options.load, scratch, options.quick)
    results: list[Result] = []
    for row in options.only:
        if not results or results[-1].group != row.group:
            print(f"\n[{row.group}]\n{report.HEADING}")
        results.append(runner.run(row))
        print(report.line(results[-1]), *report.faults(results[-1]), sep="\n", flush=True)
    return results


def main() -> int:
    options = parse_arguments()
    if options.list:
        for row in options.only:
            print(f"{row.group:<8}{row.name:<28}{row.what}")
        return 0
    if os.geteuid() != 0:
        sys.exit("bench/run needs root, for its namespaces and for pool mode")

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.umask(0o022)  # Sandboxes read the fixtures.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    began = time.monotonic()
    scratch = Path(tempfile.mkdtemp(prefix="sbx-bench-", dir=options.scratch)).resolve()
    try:
        hardware = report.machine(scratch)
        print(hardware + ("; a quick run, so the figures are rough" if options.quick else ""))
        results = measure(options, scratch)
    except BenchError as error:
        sys.exit(f"bench/run: {error}")
    except KeyboardInterrupt:
        sys.exit("bench/run: interrupted")
    finally:
        remove_tree(scratch)

    options.out.mkdir(parents=True, exist_ok=True)
    saved, drawn = options.out / "results.json", options.out / "chart.svg"
    report.save(saved, results, hardware, options.quick)
    drawn.unlink(missing_ok=True)
    files = f"{saved} and {drawn}" if chart.draw(saved, drawn) else saved
    print("", *report.summary(results), f"Took {time.monotonic() - began:.0f} s. Saved {files}.", sep="\n")
    return 1 if any(result.verdict == "FAILED" for result in results) else 0


if __name__ == "__main__":
    sys.exit(main())
