from hpcbench.cli.main import main

main()
