"""The application changes files and global state only during its lifespan."""

import json
import subprocess
import sys

from tests.server import build_environment

LIFESPAN_SCRIPT = """
import asyncio, gc, json, logging, os
import threadpoolctl
from logitd import create_app

def take_snapshot():
    return {
        "files": sorted(os.listdir()),
        "log_handler_count": len(logging.getLogger("logitd").handlers),
        "process_state": {
            "environment": dict(os.environ),
            "thread_counts": [pool["num_threads"] for pool in threadpoolctl.threadpool_info()],
            "gc_thresholds": gc.get_threshold(),
        },
    }

async def collect_snapshots():
    snapshots = {"initial": take_snapshot()}
    app = create_app()
    snapshots["created"] = take_snapshot()
    requests, responses = asyncio.Queue(), asyncio.Queue()
    lifespan = asyncio.create_task(app({"type": "lifespan"}, requests.get, responses.put))
    for event in ("startup", "shutdown"):
        await requests.put({"type": f"lifespan.{event}"})
        assert await responses.get() == {"type": f"lifespan.{event}.complete"}
        snapshots[event] = take_snapshot()
    await lifespan
    return snapshots

print(json.dumps(asyncio.run(collect_snapshots())))
"""


def test_only_the_lifespan_has_side_effects_and_it_restores_process_state(tmp_path):
    environment = build_environment(tmp_path / "models", predict_key="only-scores", OPENBLAS_NUM_THREADS=2)
    output = subprocess.check_output([sys.executable, "-c", LIFESPAN_SCRIPT], cwd=tmp_path, env=environment)
    snapshots = json.loads(output)
    initial_state = snapshots["initial"]["process_state"]
    assert snapshots["created"] == snapshots["initial"]
    assert snapshots["startup"]["process_state"] != initial_state
    assert snapshots["shutdown"]["process_state"] == initial_state
    assert (tmp_path / "models" / "api-key").exists()
