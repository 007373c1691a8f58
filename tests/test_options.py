"""The manual's command for testing on a GPU."""

import re
import subprocess
import sys


def test_pytest_takes_the_manuals_arguments_and_finds_the_tests(pytestconfig):
    root = pytestconfig.rootpath
    [arguments] = re.findall(r'test ARGS="(--.+?)"', (root / "docs/contributing.md").read_text())
    command = sys.executable, "-m", "pytest", *arguments.split(), "--markers"
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert "@pytest.mark.standin" in done.stdout, done.stderr
