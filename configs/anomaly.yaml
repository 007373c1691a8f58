# Says when a slow sensor strays from its own last two weeks, and when it is back.
#   streamgpu apply configs/anomaly.yaml readings.csv
inputs:
  - socket: pull
    bind: ${ANOMALY_INPUT:-tcp://127.0.0.1:5560}
    records: {time: timestamp}
steps:
  - anomaly: {column: value, rows: 4032, min_count: 288}    # of a reading every 5 minutes
  - alert: {condition: "anomaly > 3.5", clear: "anomaly < 1", for: 30m}
outputs:
  - socket: pub
    bind: ${ANOMALY_OUTPUT:-tcp://127.0.0.1:5561}
    format: json
