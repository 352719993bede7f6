"""`python -m hf_taskdesc` is `taskdesc`."""

from hf_taskdesc.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
