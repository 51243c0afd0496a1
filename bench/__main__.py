"""Lists and runs libpager's benchmarks, and draws the manual's pictures from their results.

  python -m bench list                     each benchmark, its parts and what it needs
  python -m bench NAME... [options]        these benchmarks, or those in these folders of bench/
  python -m bench NAME --only PART...      some parts of one
  python -m bench NAME --help              its method, and its own options
  python -m bench all [options]            every one that this machine can run
  python -m bench plot [--results FOLDER]  redraws the pictures in docs/

The exit status is 0 if something ran, and all that was not skipped finished with the right outputs
and met its targets.
"""

import argparse
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from bench.plots.redraw import redraw
from bench.runner import catalog, needs, results
from bench.runner.series import Series

ROOT = Path(__file__).resolve().parents[1]
UNKNOWN_COMMIT = "unknown"
INPUTS = {
    "--comfyui": "a checkout of ComfyUI, whose requirements are installed",
    "--llama-cpp": "the folder with a llama-server that was built for the GPU",
    "--shapes": "a folder of .tsv files that list models' tensors",
    "--other-build": "a folder with another build's Python package",
    "--traces": "files of recorded routing",
}


def existing(word: str) -> Path:
    if not Path(word).exists():
        raise argparse.ArgumentTypeError(f"{word} does not exist")
    return Path(word).resolve()


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        usage="%(prog)s list | all | NAME... | plot [options]",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        add_help=False,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("names", nargs="*", help=argparse.SUPPRESS)
    add("-h", "--help", action="store_true", help="show this, or a benchmark's own help")
    add("--only", nargs="+", default=[], metavar="PART", help="run only these parts")
    add("--time-limit", type=float, metavar="SECONDS", help="stop after this long in all")
    add("--resume", action="store_true", help="leave out what has results for this commit")
    add("--force", action="store_true", help="run even what seems to lack something")
    add("--keep-models", action="store_true", help="leave them in --scratch, for the next run")
    add("--commit", help="to save with the results, where git cannot tell")
    for option, default, what in (
        ("--build", "build", "the built project"),
        ("--results", "build/bench-results", "where results are saved"),
        ("--scratch", "build/bench-scratch", "where models are written, on a real disk"),
    ):
        add(option, type=Path, default=ROOT / default, metavar="FOLDER", help=f"{what} ({default})")
    for option, what in INPUTS.items():
        count = "+" if option == "--traces" else 1
        add(option, dest=option, type=existing, nargs=count, metavar="PATH", help=what)
    return parser


def list_benchmarks() -> None:
    folder = None
    for one in catalog.BENCHMARKS:
        if folder != one.folder:
            folder = one.folder
            print(f"{folder}/")
        print(f"  {one.name:<18}{one.summary}")
        parts = [part + "".join(f" (with {n})" for n in more) for part, more in one.parts.items()]
        for label, words in {"needs": needs.in_words(one), "parts": ", ".join(parts)}.items():
            for line in textwrap.wrap(words, 73, break_on_hyphens=False):
                print(f"{'':20}{label:7}{line}")
                label = ""


def current_commit() -> str:
    command = ["git", "-C", str(ROOT), "describe", "--always", "--dirty", "--exclude=*"]
    try:
        return subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True).strip()
    except (OSError, subprocess.CalledProcessError):
        return UNKNOWN_COMMIT


def plot(folder: Path) -> int:
    saved = results.read_all(folder)
    if not saved:
        print(f"{folder} has no results, so the measurements stay as they are")
    try:
        redraw(saved, ROOT / "docs")
    except LookupError as error:
        sys.exit(f"nothing was drawn: {error}")
    return 0


def series_of(arguments: argparse.Namespace) -> Series:
    limit = arguments.time_limit
    return Series(
        build=arguments.build.resolve(),
        scratch=arguments.scratch.resolve(),
        results_folder=arguments.results.resolve(),
        commit=arguments.commit or current_commit(),
        inputs={option: paths for option in INPUTS if (paths := getattr(arguments, option))},
        deadline=None if limit is None else time.monotonic() + limit,
        keeps_models=arguments.keep_models,
        resumes=arguments.resume,
        forces=arguments.force,
    )


def main() -> int:
    parser = make_parser()
    arguments, options = parser.parse_known_args()
    is_command = arguments.names in (["list"], ["plot"])
    try:
        chosen = [] if is_command else catalog.choose(arguments.names)
    except LookupError as error:
        parser.error(str(error))
    if arguments.help and len(chosen) == 1:
        return subprocess.run([sys.executable, "-m", chosen[0].module, "--help"]).returncode
    if arguments.help or not arguments.names:
        parser.print_help()
        return 0 if arguments.help else 2
    if len(chosen) != 1 and (options or arguments.only):
        parser.error(f"{(options or ['--only'])[0]} is unknown, or is for one benchmark at a time")
    if arguments.names == ["list"]:
        list_benchmarks()
        return 0
    if arguments.names == ["plot"]:
        return plot(arguments.results)
    for part in arguments.only:
        if part not in chosen[0].parts:
            known = ", ".join(chosen[0].parts) or "none"
            parser.error(f"{chosen[0].name} has no part {part}. It has: {known}")

    # As on Ctrl-C, the benchmark's processes and its models then go too.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    series = series_of(arguments)
    if series.resumes and series.commit == UNKNOWN_COMMIT:
        parser.error("git cannot tell the commit, so --resume needs --commit")
    try:
        for benchmark in chosen:
            series.run(benchmark, arguments.only, options)
    except KeyboardInterrupt:
        series.close()
        print("interrupted", file=sys.stderr)
        return 130
    return series.close()


if __name__ == "__main__":
    sys.exit(main())
