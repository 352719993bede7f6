"""The whole `taskdesc audit` command on an endpoint that answers at once: at the usual size, and at ten times that.

python benchmarks/audit_scaling.py [OPTIONS OF THE AUDIT]
"""

import json
import runpy
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

SERVERS = runpy.run_path(str(Path(__file__).parent.parent / "tests/servers.py"))
LABELS = ("billing", "bugs", "account", "sales")
PROMPTS = {name: {"system": f"Route it, {name}.", "user": "{{ subject }}\n{{ body }}"} for name in ("a", "b", "c")}
# The process reports on itself, once the command has ended.
COMMAND = """
import resource, sys
from hf_taskdesc.cli import main
assert main(sys.argv[1:]) == 0
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024, "torch" in sys.modules)
"""


def respond(request):
    reply = json.dumps({"team": LABELS[zlib.crc32(request.body) % len(LABELS)]})
    return SERVERS["completion"](reply, usage={"prompt_tokens": len(request.body), "completion_tokens": 6})


def measure(queries, url):
    rows = [
        {
            "subject": f"Ticket {n}",
            "body": f"Help with {n}.",
            "plan": n % 3,
            "output": {"team": LABELS[n % len(LABELS)]},
        }
        for n in range(2 * queries)
    ]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "rows.json").write_text(json.dumps(rows))
        Path(folder, "prompts.yaml").write_text(json.dumps(PROMPTS))
        options = f"audit rows.json --descriptions prompts.yaml --scoring json --max_eval_samples {queries} "
        options += f"--model_name_or_path m --endpoint {url} --cache_dir cache --output_dir out --repeats 5"
        start = time.perf_counter()
        command = [sys.executable, "-c", COMMAND, *options.split(), *sys.argv[1:]]
        printed = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout
        seconds, calls = time.perf_counter() - start, json.loads(Path(folder, "out/audit.json").read_text())["calls"]
        page = Path(folder, "out/report.html").stat().st_size
    megabytes, has_torch = printed.split()[-2:]
    print(
        f"{calls:,} calls: {seconds:.0f} s, {megabytes} MB, a page of {page / 1e6:.1f} MB, torch imported: {has_torch}"
    )
    return calls, seconds, int(megabytes)


if __name__ == "__main__":
    with SERVERS["serving"](respond) as url:
        usual, large = measure(200, url), measure(2000, url)
    calls, seconds, memory = (more / less for more, less in zip(large, usual, strict=True))
    print(f"{calls:.1f} times the calls take {seconds:.1f} times as long, and {memory:.1f} times the memory.")
