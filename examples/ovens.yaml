# Records from a generator: drops faulty readings, warns of hot ones, and sums up each minute.
#   streamgpu run examples/ovens.yaml
inputs:
  - python: ovens.py:readings
    records: {key: sensor, time: timestamp}
steps:
  - filter: "celsius > -50"     # a loose probe reads -127
outputs:
  - python: ovens.py:warn
    steps:
      - filter: "celsius > 250"
  - python: ovens.py:report
    steps:
      - window: {column: celsius, every: 1m, lateness: 10s, compute: [count, mean, max]}
