"""`python -m fluidjax`."""

from fluidjax.cli import main

if __name__ == "__main__":
    main()
