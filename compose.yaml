# Needs four secrets in .env; docs/deployment.md has a command that writes them.
name: tidings

x-tidings: &tidings
  build: .
  env_file:
    - path: .env
      required: false
  environment:
    TIDINGS_DATABASE_URL: postgresql://tidings:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/tidings
    TIDINGS_AMQP_URL: amqp://tidings:${RABBITMQ_PASSWORD:?set it in .env}@rabbitmq:5672/
    TIDINGS_API_KEY: ${TIDINGS_API_KEY:?set it in .env}
    TIDINGS_SECRET_KEY: ${TIDINGS_SECRET_KEY:?set it in .env}
    TIDINGS_SMTP_URL: ${TIDINGS_SMTP_URL:-smtp://mailpit:1025?tls=off}
    TIDINGS_EMAIL_FROM: ${TIDINGS_EMAIL_FROM:-Tidings <tidings@example.com>}
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-service: &service
  <<: *tidings
  restart: unless-stopped
  # Longer than TIDINGS_SEND_TIMEOUT, so that sends under way can finish.
  stop_grace_period: 30s
  depends_on:
    migrate:
      condition: service_completed_successfully
    mailpit:
      condition: service_healthy
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - |
        import http.client, sys
        service = http.client.HTTPConnection("127.0.0.1", 8000, timeout=4)
        service.request("GET", "/health/ready")
        sys.exit(service.getresponse().status != 200)
    interval: 10s
    timeout: 5s
    start_period: 30s

services:
  postgres:
    image: postgres:18
    command: [postgres, --max_connections=200]
    restart: unless-stopped
    shm_size: 256mb
    environment:
      POSTGRES_USER: tidings
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - postgres:/var/lib/postgresql
    healthcheck:
      # Over TCP: the server that runs during the first set-up answers only on its socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=tidings]
      interval: 5s
      start_period: 60s

  rabbitmq:
    image: rabbitmq:4.2
    # The node files its data under its host name, which must therefore outlive the container.
    hostname: rabbitmq
    # A health check run as root could create a cookie file that the server cannot read.
    user: rabbitmq
    restart: unless-stopped
    stop_grace_period: 30s
    environment:
      RABBITMQ_DEFAULT_USER: tidings
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:?set it in .env}
      RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS: +sbwt none +sbwtdcpu none +sbwtdio none
    volumes:
      - rabbitmq:/var/lib/rabbitmq
    healthcheck:
      test: [CMD, rabbitmq-diagnostics, --quiet, check_port_listener, "5672"]
      interval: 10s
      timeout: 10s
      start_period: 60s

  mailpit:
    image: axllent/mailpit:v1.30
    restart: unless-stopped
    environment:
      MP_DATABASE: /data/mail.db
      MP_DISABLE_VERSION_CHECK: "true"
    ports:
      - 127.0.0.1:8025:8025
    volumes:
      - mailpit:/data
    healthcheck:
      test: [CMD, /mailpit, readyz]
      interval: 5s

  migrate:
    <<: *tidings
    command: [tidings, migrate]
    depends_on:
      postgres:
        condition: service_healthy
      rabbitmq:
        condition: service_healthy

  gateway:
    <<: *service
    command: [tidings, gateway, --host, 0.0.0.0, --port, "8000"]
    ports:
      - ${GATEWAY_ADDRESS:-127.0.0.1:8000}:8000

  # It publishes no port and has no fixed name, so `--scale worker=4` works.
  worker:
    <<: *service
    command: [tidings, worker, --host, 0.0.0.0, --port, "8000"]

volumes:
  mailpit:
  postgres:
  rabbitmq:
