"""Run `taskdesc` as `python -m hf_taskdesc`."""

from hf_taskdesc.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
