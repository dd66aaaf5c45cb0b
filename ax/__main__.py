"""Loads the command line, for both `ax` and `python -m ax`."""

import gc


def main() -> None:
    # Walking the modules, as they load and again at the exit, would take over a tenth of a command's time.
    gc.disable()
    from ax.cli import main as cli

    gc.freeze()
    gc.enable()
    cli.main()


if __name__ == "__main__":
    main()
