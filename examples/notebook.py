"""Steps as a plain function, with no sockets: for notebooks and tests.

python examples/notebook.py
"""

import numpy as np

import streamgpu as sg

image = np.zeros((240, 320, 3), np.uint8)
image[40:80, 50:110] = 255
image[150:170, 200:220] = 200
image[10, 300] = 255  # a hot pixel, which `open` removes

pipeline = sg.Pipeline(
    steps=[
        sg.steps.Gray(),
        sg.steps.Threshold(above=128),
        sg.steps.Open(size=3),
        sg.steps.Blobs(into="objects"),
    ]
)
with pipeline.open() as run:
    [result] = run(image)

for found in result["objects"]:  # a structured array, which pandas.DataFrame also takes
    print(f"{found['width']}x{found['height']} at ({found['x']}, {found['y']})")
