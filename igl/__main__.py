"""The `igl` program."""

from igl._frontends.cli import main

if __name__ == "__main__":
    main()
