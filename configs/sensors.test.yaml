# streamgpu test configs/sensors.yaml
cases:
  - name: a minute is summed up, without the loose probe's reading
    output: minutes
    send:
      - {sensor: pump-1, timestamp: 2025-01-01T12:00:00Z, value: 20}
      - {sensor: pump-1, timestamp: 2025-01-01T12:00:20Z, value: -127}
      - {sensor: pump-1, timestamp: 2025-01-01T12:00:40Z, value: 25}
    expect:
      - {stream: pump-1, start: 2025-01-01T12:00:00Z, value_count: 2, value_mean: 22.5}
    ledger: {filtered: 1}

  - name: only a sensor that stays over its own limit alerts
    output: alerts
    send:
      - {sensor: oven-1, timestamp: 2025-01-01T12:00:00Z, value: 200}
      - {sensor: pump-1, timestamp: 2025-01-01T12:00:00Z, value: 90}
      - {sensor: oven-1, timestamp: 2025-01-01T12:00:30Z, value: 210}
      - {sensor: pump-1, timestamp: 2025-01-01T12:00:30Z, value: 95}
    expect:
      - {stream: pump-1, alert: true, value: 95}
