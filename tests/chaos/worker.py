"""`resman worker`, with the patches that its arguments name. A full run uses none."""

import runpy
import sys
from dataclasses import replace

import django


def sweep_often():
    from jobs.execution import watcher

    watcher.ORPHAN_SWEEP_SECONDS = watcher.LIST_SECONDS = 2.0


def sabotage():
    """Three faults that leave resman's own records in perfect order."""
    from jobs.execution import observing
    from plugins.docker.engine import DockerEngine

    judge, create, inspect, restarted = observing.judge, DockerEngine.create, DockerEngine.inspect, set()

    def call_exit_3_success(attempt, container):
        return judge(attempt, replace(container, exit_code=0) if container.exit_code == 3 else container)

    def give_everyone_gpu_0(engine, spec):
        return create(engine, replace(spec, gpu_ids=tuple(str(number) for number in range(len(spec.gpu_ids)))))

    def run_again_after_exit_1(engine, container_id):
        state = inspect(engine, container_id)
        if state and state.exit_code == 1 and container_id not in restarted:
            restarted.add(container_id)
            engine.start(container_id)
        return inspect(engine, container_id)

    observing.judge = call_exit_3_success
    DockerEngine.create, DockerEngine.inspect = give_everyone_gpu_0, run_again_after_exit_1


if __name__ == "__main__":
    django.setup()
    for name in sys.argv[1:]:
        {"sweep_often": sweep_often, "sabotage": sabotage}[name]()
    sys.argv[1:] = ["worker"]
    runpy.run_module("resman", run_name="__main__")
