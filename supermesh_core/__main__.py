from supermesh_core.cli import main

main()
