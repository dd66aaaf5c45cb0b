from axd.main import main

main()
