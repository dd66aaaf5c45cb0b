from ax.cli.main import main

main()
