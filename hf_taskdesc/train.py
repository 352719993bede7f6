"""Run `taskdesc train` as `accelerate launch -m hf_taskdesc.train`."""

import sys

from hf_taskdesc.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["train", *sys.argv[1:]]))
