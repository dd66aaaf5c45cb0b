"""Work with the lowest versions that pyproject.toml declares for ax and for its tests.

`lowest.py pins` prints them as constraints for an installer.
`lowest.py check` fails unless they are what the Python that runs it has installed.
"""

import importlib.metadata
import re
import sys
import tomllib
from pathlib import Path


def lowest_versions() -> dict[str, str]:
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    versions = {}
    for requirement in (*project["dependencies"], *extras["notify"], *extras["postgres"], *extras["test"]):
        if bound := re.match(r"([\w.-]+)(?:\[.*\])?[>=]=([\d.]+)", requirement):
            versions[bound[1]] = bound[2]
        elif not requirement.startswith(f"{project['name']}["):
            sys.exit(f"pyproject.toml gives no lowest version for {requirement}.")
    return versions


def without_zeros(version: str) -> str:
    """Drop trailing zeros, since 8.4 and 8.4.0 are the same version."""
    return re.sub(r"(\.0)+$", "", version)


def main() -> None:
    match sys.argv[1:]:
        case ["pins"]:
            for name, version in lowest_versions().items():
                print(f"{name}=={version}")
        case ["check"]:
            for name, version in lowest_versions().items():
                if without_zeros(installed := importlib.metadata.version(name)) != without_zeros(version):
                    sys.exit(f"{name} {installed} is installed, but the lowest declared is {version}.")
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
