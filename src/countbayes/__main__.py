from countbayes.cli import main

main()
