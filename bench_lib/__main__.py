from bench_lib.cli.app import main

main()
