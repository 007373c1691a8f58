# Sums up each sensor's minutes, and says when one goes over its limit. Records are JSON or msgpack:
#   {"sensor": "oven-1", "timestamp": 1735732800.5, "value": 212.5}
inputs:
  - socket: pull
    bind: ${SENSORS_INPUT:-tcp://127.0.0.1:5557}
    records: {key: sensor, time: timestamp}
streams:
  "*": {limit: 80}
  "oven-*": {limit: 250}
steps:
  - filter: "value > -50"       # a loose probe reads -127
outputs:
  - name: minutes
    socket: pub
    bind: ${SENSORS_MINUTES:-tcp://127.0.0.1:5558}
    format: json
    steps:
      - window: {column: value, every: 1m, lateness: 10s, compute: [count, mean, max]}
  - name: alerts
    socket: pub
    bind: ${SENSORS_ALERTS:-tcp://127.0.0.1:5559}
    format: json
    steps:
      - alert: {condition: "value > limit", clear: "value < limit - 5", for: 30s}
