from fastnmt.cli import main

main()
