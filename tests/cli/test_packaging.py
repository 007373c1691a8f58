import re
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

from tests.cli.conftest import ROOT


def build(kind, project, folder):
    """As pip would, but with the installed hatchling, and so without the network."""
    code = f"import sys, hatchling.build as b; print(b.build_{kind}(sys.argv[1]))"
    name = subprocess.check_output([sys.executable, "-c", code, folder], cwd=project, text=True)
    return Path(folder, name.strip())


def files(folder, pattern="*"):
    found = (path for path in folder.rglob(pattern) if "__pycache__" not in path.parts)
    return {path.relative_to(folder) for path in found if path.is_file()}


def test_a_wheel_from_the_sdist_works_outside_the_checkout(start, tmp_path):
    with tarfile.open(build("sdist", ROOT, tmp_path)) as sdist:
        sdist.extraction_filter = getattr(tarfile, "data_filter", None)
        sdist.extractall(tmp_path / "sdist")
    [project] = (tmp_path / "sdist").iterdir()
    with zipfile.ZipFile(build("wheel", project, tmp_path)) as wheel:
        wheel.extractall(site := tmp_path / "site")
    assert [path.name for path in site.iterdir() if path.suffix != ".dist-info"] == ["streamgpu"]
    kernels = site / "streamgpu/_shipped/cuda"
    assert files(kernels) == files(ROOT / "cuda")
    assert files(site / "streamgpu/_shipped/configs") >= files(ROOT / "configs", "*.yaml")
    assert files(site / "streamgpu") >= files(ROOT / "streamgpu")  # the page's among them

    code = "from streamgpu.model.shipped import shipped; print(shipped('cuda'))"
    found = subprocess.check_output([sys.executable, "-c", code], cwd=site, text=True)
    assert Path(found.strip()) == kernels

    out, _ = start("demo", "--seconds", 1.5, cwd=site).finish()
    assert re.search(r"device +(cpu, because|cuda:0 .*, as auto prefers)", out)
    assert re.search(r"\d s +[\d.]+ frames/s +latency [\d.]+ ms +moving: \w+ \d", out)


def test_an_editable_install_holds_no_copies(tmp_path):
    with zipfile.ZipFile(build("editable", ROOT, tmp_path)) as wheel:
        [link] = [name for name in wheel.namelist() if ".dist-info/" not in name]
        assert Path(wheel.read(link).decode().strip()) == ROOT
