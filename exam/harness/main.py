"""Records the exam's cases into OUT/NAME, keeping those whose answer their own log confirms."""

import argparse
import asyncio
import gzip
import json
import shutil
import signal
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import otlp
from cases import CASES, Case
from load import drive, warm_up
from processes import Deployment, deployed, postgres
from verify import verify


def main() -> None:
    parser = argparse.ArgumentParser(prog="exam/record", description=__doc__)
    parser.add_argument("binary", type=Path, help="the tailsight whose `record` takes the spans")
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*", help="the cases to record; all by default")
    parser.add_argument("--again", action="store_true", help="also record the cases that OUT has")
    args = parser.parse_args()
    known = [case.name for case in CASES]
    if unknown := set(args.names) - set(known):
        parser.error(f"there is no case {min(unknown)}; choose from {', '.join(known)}")
    if not args.binary.is_file():
        parser.error(f"there is no binary at {args.binary}")
    cases = [case for case in CASES if case.name in (args.names or known)]
    cases = [one for one in cases if args.again or not (args.out / one.name / "case.json").exists()]
    if not cases:
        return

    # Both must unwind, to stop the servers. These would also inherit a SIGINT that is ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    rejected = []
    with postgres() as database_url:
        for turn in turns(cases):
            rejected += record(turn, args.binary.resolve(), database_url, args.out)
    if rejected:
        raise SystemExit(f"rejected: {' '.join(rejected)}. Run again, on a quiet machine.")


def turns(cases: list[Case]) -> Iterator[list[Case]]:
    """Light cases run in pairs."""
    light = [case for case in cases if not case.runs_alone]
    yield from (light[at : at + 2] for at in range(0, len(light), 2))
    yield from ([case] for case in cases if case.runs_alone)


def record(cases: list[Case], binary: Path, database_url: str, out: Path) -> list[str]:
    """Returns the names of the cases that were rejected."""
    with ExitStack() as scratch:
        with ExitStack() as servers:
            deployments = []
            for case in cases:
                folder = Path(scratch.enter_context(tempfile.TemporaryDirectory()))
                deployment = deployed(case, binary, database_url, folder)
                deployments.append(servers.enter_context(deployment))
            asyncio.run(run(deployments))
        return [one.case.name for one in deployments if not keep(one.case, one.folder, out)]


async def run(deployments: list[Deployment]) -> None:
    # In step, so that one case's start does not disturb the other's recording.
    await asyncio.gather(*map(warm_up, deployments))
    await asyncio.gather(*map(drive, deployments))


def keep(case: Case, folder: Path, out: Path) -> bool:
    exports = list(otlp.exports((folder / "recording/traces.pb").read_bytes()))
    spans = (span for export in exports for span in otlp.spans(export))
    verdict = verify(case, spans, (folder / "log").read_text().splitlines())
    print(
        f"{'kept' if verdict.is_accepted else 'rejected':9}{case.name:22}{verdict.text}", flush=True
    )
    if verdict.is_accepted:
        answer = (
            {"healthy": True} if case.is_healthy else {"cause": case.cause, "stage": case.stage}
        )
        about = {"what": case.what, "visible": case.visible, "verified": verdict.text}
        shutil.rmtree(out / case.name, ignore_errors=True)
        (out / case.name).mkdir(parents=True)
        with gzip.open(out / case.name / "traces.jsonl.gz", "wt") as traces:
            traces.writelines(json.dumps(export) + "\n" for export in exports)
        text = json.dumps({**about, "group": case.route, **answer}, indent=1)
        (out / case.name / "case.json").write_text(text + "\n")
    return verdict.is_accepted


if __name__ == "__main__":
    main()
