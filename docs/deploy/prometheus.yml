global:
  scrape_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # Each JVM as a target of its own, with its service_name.
  - job_name: jvms
    honor_labels: true
    http_sd_configs:
      - url: http://localhost:9464/targets
        refresh_interval: 15s

  # The recorder itself. Without the job above, leave out the relabelling, and this one has the JVMs too.
  - job_name: hotspot-top
    static_configs:
      - targets: ["localhost:9464"]
    metric_relabel_configs:
      - source_labels: [pid]
        regex: .+
        action: drop
