x-logitd: &logitd
  build: .
  init: true
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]

x-dask: &dask
  <<: *logitd
  profiles: [cluster]
  # The scheduler executes arbitrary code from any client, so it is reachable only on this internal network.
  networks: [cluster]
  healthcheck:
    disable: true

services:
  logitd:
    <<: *logitd
    ports: ["127.0.0.1:8000:8000"]
    networks: [default, cluster]
    volumes:
      - models:/models
      - ${DATA_DIR:-./examples}:/data:ro
    environment:
      LOGITD_API_KEY: ${LOGITD_API_KEY:-}
      LOGITD_PREDICT_KEY: ${LOGITD_PREDICT_KEY:-}
      LOGITD_DASK_ADDRESS: ${LOGITD_DASK_ADDRESS:-}
      LOGITD_DATA_ROOTS: /data
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8000/healthz')"]
      interval: 10s
      retries: 3

  scheduler:
    <<: *dask
    command: dask scheduler --no-dashboard --dashboard-address 127.0.0.1:0
    environment:
      # Work stealing would transfer a task's partition of the table to another worker.
      DASK_DISTRIBUTED__SCHEDULER__WORK_STEALING: "False"

  worker:
    <<: *dask
    command: >-
      dask worker tcp://scheduler:8786 --no-dashboard --dashboard-address 127.0.0.1:0 --local-directory /var/tmp
      --preload logitd.optimizer.kernels
    depends_on: [scheduler]
    volumes:
      - ${DATA_DIR:-./examples}:/data:ro
      - /var/tmp
    deploy:
      replicas: 2

networks:
  cluster:
    internal: true

volumes:
  models:
