"""Installs libpager into a ComfyUI, or removes it. Run it with ComfyUI's own Python."""

import argparse
import importlib.util
import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
FOLDER = "libpager-nodes"
EARLIER_FOLDER = "libpager_nodes"


class Refusal(Exception):
    pass


def pip(*arguments: str) -> None:
    if subprocess.run([sys.executable, "-m", "pip", *arguments], check=False).returncode != 0:
        raise Refusal(f"pip {arguments[0]} failed, as it says above")


def require_ours(target: Path) -> None:
    if target.exists() and not (target / "libpager_comfyui").is_dir():
        raise Refusal(f"{target} is not libpager's package: move it away first")


def is_link(path: Path) -> bool:
    """A junction counts, which is the link that any user of Windows may make."""
    return path.is_symlink() or path.resolve() != path


def delete(target: Path) -> None:
    if is_link(target):
        target.unlink()
    elif target.exists():
        shutil.rmtree(target)


def retire(earlier: Path) -> None:
    """The nodes of earlier releases have the same names as these."""
    if is_link(earlier):
        earlier.unlink()
    elif earlier.exists():
        print(f"turned off: {earlier.rename(earlier.with_suffix('.disabled'))}")


def install(target: Path, library: Path | None) -> None:
    """`library` is a wheel, or a checkout to build."""
    if target == HERE:
        raise Refusal("this is the installed copy: run the one in libpager's checkout")
    if importlib.util.find_spec("torch") is None:
        raise Refusal(f"{sys.executable} has no PyTorch: run this with ComfyUI's Python")
    if library:
        # A portable Python's folder is never on the PATH, and the nodes do not need it there.
        quietly = "--no-warn-script-location"
        pip("install", "--no-deps", "--force-reinstall", quietly, str(library.resolve()))
    # ComfyUI passes over a folder with this suffix, should a copy be left unfinished. One from
    # tempfile would leave the copy readable by this account alone on Windows.
    copy = target.with_name(f"{FOLDER}.{os.getpid()}.disabled")
    try:
        shutil.copytree(HERE, copy, ignore=shutil.ignore_patterns("__pycache__"))
        retire(target.with_name(EARLIER_FOLDER))
        delete(target)
        copy.rename(target)
    finally:
        delete(copy)
    print(f"installed {target}: start ComfyUI as usual")


def remove(target: Path, with_library: bool) -> None:
    has_nodes = target.exists() or is_link(target)
    has_library = with_library and importlib.util.find_spec("libpager") is not None
    if not has_nodes and not has_library:
        raise Refusal(f"libpager is not installed in {target.parent}")
    if has_library:
        pip("uninstall", "--yes", "libpager")
    if has_nodes:
        delete(target)
        print(f"removed {target}")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A path may not fit its encoding.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["install", "remove"])
    parser.add_argument("comfyui", type=Path, help="the folder that holds custom_nodes")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--nodes-only", action="store_true", help="leave Python's packages alone")
    source.add_argument("--wheel", type=Path, help="install this wheel, and build nothing")
    arguments = parser.parse_args()
    custom_nodes = (arguments.comfyui.expanduser() / "custom_nodes").resolve()
    try:
        if not custom_nodes.is_dir():
            raise Refusal(f"{arguments.comfyui} has no custom_nodes: give ComfyUI's folder")
        target = custom_nodes / FOLDER
        require_ours(target)
        if arguments.command == "install":
            install(target, None if arguments.nodes_only else arguments.wheel or HERE.parents[1])
        else:
            remove(target, not arguments.nodes_only)
    except (Refusal, OSError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
