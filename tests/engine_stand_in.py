"""The few `docker` commands that cibuildwheel uses, with chroot in place of containers.

Every image is the folder `$ENGINE_HOME/image`. It needs root.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

HOME = Path(os.environ["ENGINE_HOME"])


def create(*words):
    options = [word.partition("=")[::2] for word in words if word.startswith("--")]
    config = json.loads((HOME / "image.json").read_text())
    for name, value in options:
        if name == "--volume":
            config["volumes"].append(value.split(":"))
        elif name == "--env" and "=" in value:
            config["env"].update([value.split("=", 1)])
        elif name == "--env" and value in os.environ:
            config["env"][value] = os.environ[value]
    root = HOME / dict(options)["--name"]
    subprocess.check_call(["cp", "-a", HOME / "image", root])
    Path(f"{root}.json").write_text(json.dumps(config))
    with (HOME / "images-asked-for").open("a") as file:
        print(words[-2], file=file)


def enter(name, *command):
    """The mounts are in a namespace of their own, and end with it."""
    root, config = HOME / name, json.loads((HOME / f"{name}.json").read_text())
    steps = []
    for source, target in config["volumes"]:
        Path(f"{root}{target}").mkdir(parents=True, exist_ok=True)
        steps.append(["mount", "--rbind", source, f"{root}{target}"])
    variables = map("=".join, config["env"].items())
    steps.append(["exec", "chroot", str(root), "env", "-i", *variables, *command])
    os.execvp("unshare", ["unshare", "--mount", "sh", "-ec", "\n".join(map(shlex.join, steps))])


match sys.argv[1:]:
    case ["version" | "--version", *_]:
        print(json.dumps({side: {"ApiVersion": "1.45"} for side in ("Client", "Server")}))
    case ["image", "inspect", *_]:
        print("linux/amd64")
    case ["create", *words]:
        create(*words)
    case ["start", *_, name]:
        enter(name, "/bin/bash")
    case ["exec", "-i", name, *command]:
        enter(name, *command)
    case ["cp", source, target]:
        shutil.copytree(HOME / source.replace(":", ""), target, dirs_exist_ok=True)
    case ["rm", *_, name]:
        shutil.rmtree(HOME / name)
    case words:
        sys.exit(f"The stand-in has no command {words}.")
