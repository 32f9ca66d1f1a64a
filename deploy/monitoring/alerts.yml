groups:
  - name: gazecast
    rules:
      - alert: GazecastDown
        expr: up{job="gazecast"} == 0 or gazecast_serving == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} is not serving."}
      - alert: GazecastFaults
        expr: increase(gazecast_errors_total{code="INTERNAL"}[10m]) > 0
        labels: {severity: critical}
        annotations: {summary: "Streams on {{ $labels.instance }} failed by its own fault: read its log."}
      - alert: GazecastDecodersCrash
        expr: increase(gazecast_workers_lost_total[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "Decoding or serving processes on {{ $labels.instance }} crash or hang: read its log."}
      - alert: GazecastRefusing
        expr: increase(gazecast_errors_total{code="RESOURCE_EXHAUSTED"}[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} refuses calls for want of room."}
      - alert: GazecastNearlyFull
        expr: avg(gazecast_load_ratio) > 0.85
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The servers are over 85% full: add more."}
      - alert: GazecastSkipping
        expr: >-
          sum by (instance) (rate(gazecast_skipped_frames_total[5m]))
          / sum by (instance) (rate(gazecast_frames_total[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} skips over 1% of frames: lower its --max-load."}
