from tepal.cli.app import main

main()
