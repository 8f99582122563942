"""`python -m tinyray` is the `tinyray` command."""

from tinyray._cli.main import main

if __name__ == "__main__":
    main(prog_name="tinyray")
