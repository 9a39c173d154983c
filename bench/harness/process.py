"""Runs the programs under measurement, which print lines of JSON."""

import json
import os
import select
import signal
import subprocess
from collections import deque
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

Line = dict[str, Any]


@dataclass(frozen=True)
class Command:
    arguments: tuple[str, ...]
    environment: tuple[tuple[str, str], ...] = ()

    def with_options(self, *options: object) -> "Command":
        return replace(self, arguments=(*self.arguments, *map(str, options)))

    def without(self, option: str) -> "Command":
        return replace(self, arguments=tuple(each for each in self.arguments if each != option))

    def with_environment(self, **variables: str) -> "Command":
        return replace(self, environment=(*self.environment, *variables.items()))


class ProgramFailed(SystemExit):
    """Ends the benchmark, unless it has other results to get."""


class Process:
    """Leaving a `with` block kills it."""

    def __init__(self, command: Command) -> None:
        self.command = command
        self.child = subprocess.Popen(
            command.arguments,
            stdout=subprocess.PIPE,
            env=os.environ | dict(command.environment),
        )
        assert self.child.stdout is not None
        self.output = self.child.stdout
        self.lines: deque[Line] = deque()
        self.partial_line = b""

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *exception: object) -> None:
        self.child.kill()
        self.child.wait()
        self.output.close()

    def fail(self) -> NoReturn:
        raise ProgramFailed(
            f"exit status {self.child.wait()} from {' '.join(self.command.arguments)}"
        )

    def resident_bytes(self) -> int:
        """The most so far."""
        words = Path(f"/proc/{self.child.pid}/status").read_text().split()
        return 1024 * int(words[words.index("VmHWM:") + 1])

    def receive(self) -> None:
        """Goes around the file's buffer, so that select knows of all that is waiting."""
        text = os.read(self.output.fileno(), 1 << 16) or self.fail()
        *lines, self.partial_line = (self.partial_line + text).split(b"\n")
        self.lines.extend(map(json.loads, lines))

    def next_line(self) -> Line:
        while not self.lines:
            self.receive()
        return self.lines.popleft()

    def pause(self) -> list[Line]:
        """Stops all of its threads, and returns the lines that it had printed by then."""
        os.kill(self.child.pid, signal.SIGSTOP)
        os.waitid(os.P_PID, self.child.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        while select.select([self.output], [], [], 0)[0]:
            self.receive()
        return [self.lines.popleft() for _ in range(len(self.lines))]

    def resume(self) -> None:
        os.kill(self.child.pid, signal.SIGCONT)


@dataclass(frozen=True)
class Run:
    lines: list[Line]
    resident_bytes: int  # the most; Linux counts from this script's own size

    @property
    def summary(self) -> Line:
        return self.lines[-1]


def append_output(command: Command, path: Path, title: str) -> bool:
    """Runs it to its end, and returns whether it succeeded."""
    with path.open("a") as file:
        print(f"\n{title}", file=file, flush=True)
        environment = os.environ | dict(command.environment)
        return subprocess.call(command.arguments, stdout=file, env=environment) == 0


def run(command: Command) -> Run:
    """Runs it to its end."""
    with Process(command) as process:
        lines = [json.loads(line) for line in process.output.read().splitlines()]
        _, status, usage = os.wait4(process.child.pid, 0)
        process.child.returncode = os.waitstatus_to_exitcode(status)
        return Run(lines, 1024 * usage.ru_maxrss) if status == 0 else process.fail()
