"""Changes one thing in a random program, and compares a warm jitcache with no cache at all.

    python compare.py JITCACHE FRAMEWORK [--changes N] [--kinds A,B] [--seed S] [--jobs J]

Without --changes it tries each kind of change once. A step runs the program before the change,
after it, and after it again, each in a new home. Each run must equal one without jitcache. The last
line that it prints is JSON. A daemon must be running, or be free to start.
"""

import argparse
import collections
import contextlib
import json
import os
import random
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SERVER = Path(__file__).with_name("server.py")
STEPS_OF_A_PROGRAM = 12


class Server:
    def __init__(self, launcher, framework, folder, shared):
        os.mkdir(folder)
        self.process = subprocess.Popen(
            [*launcher, sys.executable, SERVER, framework, folder, shared],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def ask(self, **request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def close(self):
        self.process.stdin.close()
        self.process.wait()


class Worker:
    def __init__(self, jitcache, framework, folder):
        shared = tempfile.mkdtemp(dir=folder)
        # A precompiled header is made once for all, which spares most of the time.
        self.plain = Server([], framework, f"{shared}/plain", folder)
        self.cached = Server([jitcache, "run", "--"], framework, f"{shared}/cached", folder)
        self.expected, self.files = {}, shared

    def uncached(self, case, again=False):
        name = json.dumps(case)
        if again or name not in self.expected:
            self.expected[name] = self.plain.ask(**case, salt="", files=self.files)["seen"]
        return self.expected[name]

    def step(self, salt, program, kind, values, shares):
        """What went wrong, and how many of the three runs compiled nothing."""
        faults, hits = [], 0
        for turn, value in enumerate([*values, values[1]]):
            case = {"program": program, "kind": kind, "value": value}
            # The salt keeps steps apart, so that each order of two values is the first one.
            ran, expected = self.cached.ask(**case, salt=salt, files=self.files), self.uncached(case)
            hits += ran["compiles"] == 0
            # A setting may make the framework itself unsteady.
            if ran["seen"] != expected and expected == self.uncached(case, again=True):
                differing = [it for it in expected if ran["seen"].get(it) != expected[it]]
                faults.append({it: [ran["seen"].get(it), expected[it]] for it in differing})
            elif turn >= {"always": 1, "equal": 2}.get(shares, 3) and ran["compiles"]:
                faults.append({"compiles": [ran["compiles"], 0]})
            elif "error" in expected and not kind.endswith("setting"):
                faults.append({"the case is at fault": expected["error"]})
        return faults, hits


def plan(kinds, given):
    """Each step's program, kind and two values."""
    chance = random.Random(given.seed)
    names = given.kinds.split(",") if given.kinds else sorted(kinds)
    # The lists of settings are long, so half of the steps go through them, each setting once.
    walks = {it: list(kinds[it]["values"][1:]) for it in names if it.endswith("setting")}
    for walk in walks.values():
        chance.shuffle(walk)
    for number in range(given.changes or len(names)):
        program = given.seed * 1000 + number // STEPS_OF_A_PROGRAM if given.changes else given.seed
        kind = chance.choice(names) if given.changes else names[number]
        if given.changes and walks and number % 2:
            kind = chance.choice(sorted(walks))
        values = kinds[kind]["values"]
        if walks.get(kind):
            values = [values[0], walks[kind].pop()]
        pair = chance.sample(values, 2) if given.changes else values[:2]
        yield f"{given.seed} {number}", program, kind, pair, kinds[kind]["shares"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jitcache")
    parser.add_argument("framework")
    parser.add_argument("--kinds")
    for name, default in (("changes", 0), ("seed", 0), ("jobs", 1)):
        parser.add_argument(f"--{name}", type=int, default=default)
    given, counts, failed = parser.parse_args(), collections.Counter(), set()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as servers:
        workers = [Worker(given.jitcache, given.framework, folder) for _ in range(given.jobs)]
        for worker in workers:
            servers.callback(worker.plain.close)
            servers.callback(worker.cached.close)
        steps, lock = plan(workers[0].plain.ask(), given), threading.Lock()

        def work(worker):
            while True:
                with lock:
                    step = next(steps, None)
                if step is None:
                    return
                faults, hits = worker.step(*step)
                with lock:
                    counts.update(changes=1, hits=hits, faults=bool(faults))
                    if counts["changes"] % 25 == 0:
                        print(dict(counts), flush=True)
                    failed.update([step[2]] if faults else [])
                    for fault in faults:
                        print(f"{step[:4]}: [got, expected] {str(fault)[:1000]}", flush=True)

        with ThreadPoolExecutor(given.jobs) as pool:
            list(pool.map(work, workers))
    print(json.dumps({**counts, "failed": sorted(failed)}))


main()
