from robustnas.cli.main import main

main()
