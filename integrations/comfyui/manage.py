"""Installs libpager into a ComfyUI, or removes it. Run it with ComfyUI's own Python."""

import argparse
import importlib.util
import shutil
import subprocess
import sys
import tempfile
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


def delete(target: Path) -> None:
    if target.is_symlink():
        target.unlink()
    elif target.exists():
        shutil.rmtree(target)


def retire(earlier: Path) -> None:
    """The nodes of earlier releases have the same names as these."""
    if earlier.is_symlink():
        earlier.unlink()
    elif earlier.exists():
        print(f"turned off: {earlier.rename(earlier.with_suffix('.disabled'))}")


def install(target: Path, with_library: bool) -> None:
    if target == HERE:
        raise Refusal("this is the installed copy: run the one in libpager's checkout")
    if importlib.util.find_spec("torch") is None:
        raise Refusal(f"{sys.executable} has no PyTorch: run this with ComfyUI's Python")
    if with_library:
        pip("install", "--no-deps", str(HERE.parents[1]))
    # ComfyUI passes over a folder with this suffix, should a copy be left unfinished.
    with tempfile.TemporaryDirectory(".disabled", dir=target.parent) as scratch:
        copy = Path(scratch, FOLDER)
        shutil.copytree(HERE, copy, ignore=shutil.ignore_patterns("__pycache__"))
        retire(target.with_name(EARLIER_FOLDER))
        delete(target)
        copy.rename(target)
    print(f"installed {target}: start ComfyUI as usual")


def remove(target: Path, with_library: bool) -> None:
    if not target.exists() and not target.is_symlink():
        raise Refusal(f"libpager is not installed in {target.parent}")
    if with_library:
        pip("uninstall", "--yes", "libpager")
    delete(target)
    print(f"removed {target}")


def main() -> None:
    commands = {"install": install, "remove": remove}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("comfyui", type=Path, help="the folder that holds custom_nodes")
    parser.add_argument("--nodes-only", action="store_true", help="leave Python's packages alone")
    arguments = parser.parse_args()
    custom_nodes = (arguments.comfyui.expanduser() / "custom_nodes").resolve()
    try:
        if not custom_nodes.is_dir():
            raise Refusal(f"{arguments.comfyui} has no custom_nodes: give ComfyUI's folder")
        require_ours(custom_nodes / FOLDER)
        commands[arguments.command](custom_nodes / FOLDER, not arguments.nodes_only)
    except (Refusal, OSError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
