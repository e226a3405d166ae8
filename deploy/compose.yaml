# Dagster on PostgreSQL, two Celery workers on Redis, and your own S3-compatible storage.
# This file has been parsed and never started: docs/deployment.md says what was run.
name: skill-evals

x-machine: &machine
  build:
    context: ..
    dockerfile: deploy/Dockerfile
    args:
      EXTRAS: harnesses,cluster
  init: true
  restart: unless-stopped
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}
  volumes:
    - ${PROJECT:?the absolute path of the checkout with your skills}:/project:ro
    - ./dagster.yaml:/dagster/dagster.yaml:ro
  tmpfs:
    - /dagster:uid=1000
  environment:
    DAGSTER_HOME: /dagster
    DAGSTER_POSTGRES_URL: postgresql+psycopg2://dagster:${POSTGRES_PASSWORD:?}@postgres/dagster
    CELERY_BROKER_URL: redis://redis/0
    CELERY_RESULT_BACKEND: redis://redis/0
    SKILL_EVALS_PROJECT: /project
    SKILL_EVALS_HOME: /home/evals/state
    SKILL_EVALS_STORE: ${SKILL_EVALS_STORE:?s3://BUCKET/PREFIX}
    AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?}
    AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?}
    # Passed on only where they are set.
    AWS_ENDPOINT_URL:
    AWS_ALLOW_HTTP:
    AWS_REGION:
    ANTHROPIC_API_KEY:
    OPENAI_API_KEY:
    SKILL_EVALS_UI_HOSTS:

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: dagster
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, dagster]
      interval: 2s
      retries: 30

  redis:
    image: redis:7
    restart: unless-stopped
    command: redis-server --appendonly yes
    volumes:
      - redis:/data
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      retries: 30

  daemon:
    <<: *machine
    command: dagster-daemon run -m skill_evals.defs.definitions

  webserver:
    <<: *machine
    command: skill-evals-webserver -m skill_evals.defs.definitions --host 0.0.0.0 --port 3000
    # Dagster's UI has no login.
    ports:
      - 127.0.0.1:3000:3000

  worker:
    <<: *machine
    command: celery -A dagster_celery.app worker --concurrency=1 --disable-prefetch
    deploy:
      replicas: 2

volumes:
  postgres:
  redis:
