from sandbox_escape.cli.main import main

main()
