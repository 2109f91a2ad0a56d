from gpuyard_cli.main import main

main()
