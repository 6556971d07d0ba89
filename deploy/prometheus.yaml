global: {scrape_interval: 15s, evaluation_interval: 15s}
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: muster
    # Compose gives a service's name an address for each of its containers.
    dns_sd_configs:
      - {names: [coordinator, worker], type: A, port: 7400, refresh_interval: 10s}
