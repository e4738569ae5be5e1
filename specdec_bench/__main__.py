"""`python -m specdec_bench` is the `specdec-bench` command."""

from specdec_bench.cli.main import main

main()
