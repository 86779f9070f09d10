from qherd.cli.main import main

main()
