"""`python -m` of this is the process in a jail."""

from forerun.server.worker import main

if __name__ == "__main__":
    main()
