"""Makes `python -m ax` the same as `ax`."""

from ax.cli.main import main

main()
