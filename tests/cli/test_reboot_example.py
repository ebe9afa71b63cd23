"""The guide's program for `maintain --exec`, with stand-ins for ssh, kubectl and sleep."""

import os
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "examples/reboot-and-wait"


@pytest.mark.parametrize(
    ("ssh_status", "boots", "status"),
    [(0, "old old - new", 0), (255, "old new", 0), (1, "old new", 1), (0, "- new", 1), (255, "old old", 1)],
)
def test_it_succeeds_only_when_the_kubelet_reports_a_new_boot(tmp_path, ssh_status, boots, status):
    """`-` is a read that fails."""
    (tmp_path / "boots").write_text(boots.replace(" ", "\n") + "\n")
    programs = {
        "ssh": f"exit {ssh_status}",
        "kubectl": 'read -r id < boots; sed -i 1d boots; [ "$id" != - ] && echo "$id"',
        "sleep": "",
        "seq": "echo 1 2 3",
    }
    for name, text in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    done = subprocess.run([SCRIPT, "node.invalid"], cwd=tmp_path, env={"PATH": f"{tmp_path}:{os.defpath}"})
    assert done.returncode == status
    assert status or (tmp_path / "boots").read_text() == ""


@pytest.mark.parametrize(
    ("program", "warns"), [("true {node} reboot", True), ("true 'sudo reboot'", True), ("true {node}", False)]
)
def test_a_bare_reboot_gets_a_warning(scripted, program, warns):
    assert ("reboot returns before" in scripted.run("maintain", "a", "--exec", program).stderr) == warns
