# For one machine: every port is bound to localhost. docs/backends/docker.md lists the profiles.
name: evalmesh

x-evalmesh: &evalmesh
  build:
    context: ..
    dockerfile: docker/Dockerfile
  init: true
  restart: unless-stopped
  stop_grace_period: 5m # A worker finishes the jobs in hand.
  volumes:
    - ${EVALS:-./evals.py}:/evals/evals.py:ro
  environment: &environment # A name with no value is passed on from your shell, if it is set there.
    ANTHROPIC_API_KEY:
    ANTHROPIC_AUTH_TOKEN:
    ANTHROPIC_BASE_URL:
    AWS_ACCESS_KEY_ID:
    AWS_BEARER_TOKEN_BEDROCK:
    AWS_DEFAULT_REGION:
    AWS_ENDPOINT_URL_BEDROCK_RUNTIME:
    AWS_REGION:
    AWS_SECRET_ACCESS_KEY:
    AWS_SESSION_TOKEN:
    AZURE_CLIENT_ID:
    AZURE_CLIENT_SECRET:
    AZURE_OPENAI_AD_TOKEN:
    AZURE_OPENAI_API_KEY:
    AZURE_OPENAI_ENDPOINT:
    AZURE_TENANT_ID:
    DEEPSEEK_API_KEY:
    DEEPSEEK_BASE_URL:
    EVALMESH_MODEL:
    GEMINI_API_KEY:
    GOOGLE_API_KEY:
    GOOGLE_APPLICATION_CREDENTIALS: # Mount the file at the same path.
    GOOGLE_CLOUD_LOCATION:
    GOOGLE_CLOUD_PROJECT:
    GOOGLE_GEMINI_BASE_URL:
    GOOGLE_VERTEX_BASE_URL:
    GROQ_API_KEY:
    GROQ_BASE_URL:
    MISTRAL_API_KEY:
    MISTRAL_BASE_URL:
    OLLAMA_API_KEY:
    OLLAMA_HOST:
    OPENAI_API_KEY:
    OPENAI_BASE_URL:
    OPENAI_ORG_ID:
    OPENAI_PROJECT_ID:
    OPENROUTER_API_KEY:
    OPENROUTER_BASE_URL:
    VLLM_API_KEY:
    VLLM_BASE_URL:
    XAI_API_KEY:
    XAI_BASE_URL:
    OTEL_EXPORTER_OTLP_ENDPOINT: ${TRACES_URL:-}
    OTEL_SERVICE_NAME: evalmesh-worker

services:
  redis:
    profiles: [celery]
    image: redis:8
    ports: ["127.0.0.1:6379:6379"]

  celery-worker:
    <<: *evalmesh
    profiles: [celery]
    command: [evalmesh, worker, "celery+redis://redis:6379/0", --evals, /evals/evals.py]
    depends_on: [redis]

  rabbitmq:
    profiles: [rabbitmq]
    image: rabbitmq:4
    ports: ["127.0.0.1:5672:5672"]

  rabbitmq-worker:
    <<: *evalmesh
    profiles: [rabbitmq]
    command: [evalmesh, worker, "celery+amqp://guest:guest@rabbitmq:5672//", --evals, /evals/evals.py]
    depends_on: [rabbitmq]

  temporal:
    profiles: [temporal]
    image: temporalio/temporal:1.7.0
    command: [server, start-dev, --ip, 0.0.0.0, --db-filename, /home/temporal/temporal.db]
    volumes: ["temporal:/home/temporal"]
    ports: ["127.0.0.1:7233:7233", "127.0.0.1:8233:8233"]

  temporal-worker:
    <<: *evalmesh
    profiles: [temporal]
    command: [evalmesh, worker, "temporal://temporal:7233/default", --evals, /evals/evals.py]
    depends_on: [temporal]

  ray:
    <<: *evalmesh
    profiles: [ray]
    command: [ray, start, --head, --block, --include-dashboard=false, --port=6380, --ray-client-server-port=10001]
    environment:
      <<: *environment
      RAY_AUTH_TOKEN: # Ray does not start without one, and callers need the same.
      GRPC_ENABLE_FORK_SUPPORT: "0" # gRPC's fork handlers can abort a new Ray Client session.
    shm_size: 1gb
    ports: ["127.0.0.1:10001:10001"]

  jaeger:
    profiles: [traces]
    image: jaegertracing/jaeger:2.10.0
    ports: ["127.0.0.1:16686:16686", "127.0.0.1:4318:4318"]

  server:
    <<: *evalmesh
    profiles: [server, listen]
    command: [evalmesh, serve, --host, 0.0.0.0, --store, "postgresql://evalmesh@postgres:5432/evalmesh"]
    volumes: [] # It runs no evaluations, so it gets neither their file nor the judges' keys.
    environment:
      EVALMESH_TOKEN: # It does not start without one.
      EVALMESH_READ_TOKEN:
      PGPASSWORD: ${POSTGRES_PASSWORD:-}
    ports: ["127.0.0.1:8765:8765"]
    depends_on:
      postgres: { condition: service_healthy }

  listen:
    <<: *evalmesh
    profiles: [listen]
    command:
      - evalmesh
      - listen
      - --host=0.0.0.0
      - --evals=/evals/evals.py
      - --save-to=${SAVE_TO:-live}
      - --store=postgresql://evalmesh@postgres:5432/evalmesh
    environment:
      <<: *environment
      OTEL_SERVICE_NAME: evalmesh-listen
      EVALMESH_LISTEN_TOKEN: # It does not start without one.
      PGPASSWORD: ${POSTGRES_PASSWORD:-}
    ports: ["127.0.0.1:4319:4318"] # Jaeger has 4318.
    depends_on:
      postgres: { condition: service_healthy }

  postgres:
    profiles: [server, listen]
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: evalmesh
      POSTGRES_PASSWORD: # It does not start without one.
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, evalmesh]
      interval: 2s
      retries: 30

volumes:
  postgres:
  temporal:
