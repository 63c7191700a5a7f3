from resman.cli import main

main(prog_name="resman")
