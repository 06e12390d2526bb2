from purvey_cli.main import main

main()
