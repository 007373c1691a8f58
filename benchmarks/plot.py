"""Draw the main rates of `python -m benchmarks --json RESULTS`, beside their ceilings and peers."""

import argparse
import json
from html import escape
from pathlib import Path
from typing import Any

# Mid-tones on no background, which can be read on a light page and on a dark one.
_INK = "#767d87"
_STYLES = {
    "ours": 'fill="#2f81f7"',
    "peer": f'fill="{_INK}" fill-opacity="0.55"',
    "ceiling": f'fill="none" stroke="{_INK}" stroke-dasharray="3 2"',
}
# For each part, its heading, and each contender's label and style.
_PANELS = {
    "shm": (
        "Cameras over shared memory",
        {
            "pinned-upload": ("ceiling: pinned upload", "ceiling"),
            "in-place": ("streamgpu, frames in place", "ours"),
            "copied": ("streamgpu, frames copied in", "ours"),
        },
    ),
    "cameras": (
        "Cameras over TCP",
        {
            "ceiling": ("ceiling: receive only", "ceiling"),
            "streamgpu-cuda": ("streamgpu", "ours"),
            "one-socket": ("streamgpu, one bound socket", "ours"),
            "streamgpu-cpu": ("streamgpu on the CPU", "ours"),
            "opencv-threads": ("OpenCV, threads", "peer"),
            "cupy-threads": ("CuPy, threads", "peer"),
            "cupy-loop": ("CuPy, one loop", "peer"),
            "holoscan": ("Holoscan", "peer"),
        },
    ),
    "jpeg": (
        "JPEG cameras over TCP",
        {
            "nvjpeg": ("ceiling: nvJPEG alone", "ceiling"),
            "jpeg-streamgpu": ("streamgpu", "ours"),
            "jpeg-opencv": ("OpenCV, all cores", "peer"),
        },
    ),
}
_TITLE = "1080p frames a second: gray, 5x5 Gaussian, area resize"
_WIDTH, _LABELS, _FIGURES = 720, 215, 60  # pixels: in all, left of the bars, and right of them
_LINE, _BAR = 22, 14


def draw(parts: dict[str, Any]) -> str:
    """An SVG with one scale for all of its bars. Raises `ValueError` if there would be none."""
    panels = {}
    for name, (heading, contenders) in _PANELS.items():
        rows = parts[name]["rows"] if name in parts else []
        rates = {row["contender"]: row["frames/s"] for row in rows}
        if bars := [(*look, rates[case]) for case, look in contenders.items() if case in rates]:
            panels[f"{heading} ({_machine(parts[name])})"] = bars
    if not panels:
        raise ValueError(f"it has no rates of {', '.join(_PANELS)}")
    scale = (_WIDTH - _LABELS - _FIGURES) / max(bar[2] for bars in panels.values() for bar in bars)

    y = _LINE
    shapes = [_text(8, y, _TITLE, 'font-size="15" font-weight="600"')]
    for heading, bars in panels.items():
        y += _LINE + 10
        shapes.append(_text(8, y, heading, 'font-weight="600"'))
        for label, style, rate in bars:
            y += _LINE
            length = round(rate * scale)
            box = f'x="{_LABELS}" y="{y - _BAR + 2}" width="{length}" height="{_BAR}" rx="2"'
            shapes += [
                _text(_LABELS - 8, y, label, 'text-anchor="end"'),
                f"<rect {box} {_STYLES[style]}/>",
                _text(_LABELS + length + 6, y, f"{rate:,}"),
            ]
    height = y + _BAR
    size = f'width="{_WIDTH}" height="{height}" viewBox="0 0 {_WIDTH} {height}"'
    font = f'font-family="system-ui, sans-serif" font-size="13" fill="{_INK}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size} {font}>'
    return "\n".join([start, f"<title>{_TITLE}</title>", *shapes, "</svg>\n"])


def _machine(part: dict[str, Any]) -> str:
    """Parts may have run on different hosts, so each names its own."""
    gpu = part["host"]["gpu"].partition(" (")[0] if part["options"]["device"] == "cuda" else "CPU"
    return f"{gpu}, {part['host']['cores']} cores"


def _text(x: int, y: int, text: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(text)}</text>'


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.plot", description=__doc__)
    parser.add_argument("results", type=Path, metavar="RESULTS.json")
    parser.add_argument("picture", type=Path, metavar="OUT.svg")
    arguments = parser.parse_args(argv)
    try:
        arguments.picture.write_text(draw(json.loads(arguments.results.read_text())["parts"]))
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"can't plot {arguments.results}: {error!r}")


if __name__ == "__main__":
    main()
