# workerd on PostgreSQL, with the tasks of ./app/tasks.py. See docs/containers.md.
name: workerd

services:
  workerd:
    image: workerd
    pull_policy: never          # it is built from packaging/Containerfile
    restart: unless-stopped
    depends_on:
      db: {condition: service_healthy}
    environment:
      DATABASE_URL: postgresql://app:${POSTGRES_PASSWORD:?set it to letters and digits}@db/app
    configs:
      - {source: catalog, target: /etc/workerd/workerd.yaml}
    secrets: [token]
    volumes:
      - ./app:/app:ro
    ports:
      - 127.0.0.1:3939:3939     # the API and the dashboard
    healthcheck:
      test: [CMD, workerd, status]
      interval: 30s
      timeout: 15s
      start_period: 90s
    stop_grace_period: 90s      # above pool.stop_timeout, so that running jobs can end
    cap_drop: [ALL]

  db:
    image: docker.io/library/postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: app
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to letters and digits}
    volumes:
      - db:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, which the image opens only once it has made the database.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, app]
      interval: 2s
      retries: 30

configs:
  catalog:
    content: |
      store: !env DATABASE_URL
      spool: false
      state: /var/lib/workerd
      path: [/app]
      discover: [tasks]
      pass_env: [DATABASE_URL]
      pool: {size: !env [WORKERS, 2], stop_timeout: 60s}
      metrics: {listen: "0.0.0.0:9939"}
      http: {listen: "0.0.0.0:3939", token_file: /run/secrets/token}

secrets:
  token: {environment: WORKERD_TOKEN}

volumes:
  db:
