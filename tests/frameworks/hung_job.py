"""A real job of four gloo ranks under torchrun, in which one rank's dataset hangs when it is told to."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time

RANKS, HUNG = 4, 2
PROGRAM = f"""
import os, time, torch, torch.distributed as dist

class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        if dist.get_rank() == {HUNG} and os.path.exists("hang"):
            time.sleep(3600)
        return torch.ones(4)

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for batch in torch.utils.data.DataLoader(Samples(), batch_size=2):
    model(batch).sum().backward()
    optimizer.step()
"""


class Job:
    def __init__(self, folder):
        self.folder = folder
        #: For any command that is to see the job.
        self.environment = {**os.environ, "RANGE_LIVE": str(folder / "live"), "GLOO_SOCKET_IFNAME": "lo"}
        self.pids = {}

    def rangesvc(self, *arguments):
        command = [sys.executable, "-m", "rangesvc", *map(str, arguments)]
        result = subprocess.run(command, env=self.environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def where(self, until=lambda document: True):
        deadline = time.monotonic() + 180
        while not until(document := json.loads(self.rangesvc("where", "--json"))):
            assert time.monotonic() < deadline, (document, (self.folder / "log").read_text())
            time.sleep(0.3)
        return document

    def hang(self):
        (self.folder / "hang").touch()

    def signal(self, number, *ranks):
        """To these ranks, or to all."""
        for rank in ranks or self.pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pids[rank], number)


@contextlib.contextmanager
def training(folder):
    """Gives the job once every rank has taken some steps."""
    job = Job(folder)
    (folder / "train.py").write_text(PROGRAM)
    run = [sys.executable, "-m", "rangesvc", "run", "--torch", "--backend", "auto", "--"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*run, *torchrun, f"--nproc-per-node={RANKS}", "train.py"]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, env=job.environment, stdout=log, stderr=log) as launcher,
    ):

        def has_started(document):
            assert launcher.poll() is None, (folder / "log").read_text()
            job.pids = {each["rank"]: each["pid"] for each in document["processes"] if each["step"]}
            return sum((each["step"] or 0) > 20 for each in document["processes"]) == RANKS

        try:
            job.where(until=has_started)
            yield job
        finally:
            if launcher.poll() is None:
                job.signal(signal.SIGKILL)
                launcher.terminate()
