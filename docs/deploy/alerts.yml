groups:
  - name: hotspot-top
    rules:
      - alert: JvmDeadlock
        expr: hotspot_top_deadlocked_threads > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} threads of the JVM {{ $labels.pid }} on {{ $labels.instance }} are in a deadlock"

      - alert: JvmKilled
        expr: increase(hotspot_top_ended_jvms_total{how=~"out_of_memory|signal"}[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "A JVM on {{ $labels.instance }} was killed ({{ $labels.how }}): open the recording there"

      - alert: JvmPausesTooMuch
        expr: rate(hotspot_top_gc_pause_seconds_sum[5m]) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The JVM {{ $labels.pid }} on {{ $labels.instance }} is paused {{ $value | humanizePercentage }} of the time"

      - alert: JvmFinding
        expr: hotspot_top_finding{kind=~"memory|heap|loaders|pool|throttled|code_cache"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The JVM {{ $labels.pid }} on {{ $labels.instance }} has had a finding of the kind {{ $labels.kind }} for 10 minutes"

      - alert: RecordingFails
        expr: increase(hotspot_top_recording_write_errors_total[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "hotspot-top on {{ $labels.instance }} cannot write its recording"
