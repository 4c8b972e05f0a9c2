from noemata.cli.main import main

main()
