# PostgreSQL, two nodes and nginx. ../deployment.md says what .env, config/ and tls/ hold.
name: tidecode

x-node: &node
  build: { context: ../.., dockerfile: docs/deploy/Dockerfile }
  restart: unless-stopped
  env_file: .env
  environment:
    TIDECODE_DATABASE_URL: postgres://tidecode:${POSTGRES_PASSWORD:?set it in .env}@postgres/tidecode
  volumes:
    # The directory, not the file: a mounted file does not follow an editor that replaces it.
    - ./config:/etc/tidecode:ro
    - workspaces:/srv/workspaces
    # Holds each session's /tmp, which must be the same on every node.
    - data:/var/lib/tidecode
  cgroup: private
  security_opt:
    - no-new-privileges=true
    # Bubblewrap makes namespaces and mounts /proc, which a container's defaults forbid.
    - seccomp=unconfined
    # On an Ubuntu host, load bwrap.apparmor and write apparmor=bwrap.
    - apparmor=unconfined
    - systempaths=unconfined
    # The node divides its cgroup between itself and each user's commands.
    - writable-cgroups=true
  cap_drop: [ALL]
  pids_limit: 32768
  depends_on:
    postgres: { condition: service_healthy }

services:
  node1: *node
  node2: *node

  postgres:
    image: docker.io/library/postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: tidecode
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, localhost, --username, tidecode]
      interval: 2s
      retries: 30

  proxy:
    image: docker.io/library/nginx:stable
    restart: unless-stopped
    ports: ["443:443"]
    volumes:
      - ./nginx.conf:/etc/nginx/conf.d/default.conf:ro
      - ./tls:/etc/nginx/tls:ro
    depends_on: [node1, node2]

volumes:
  data:
  database:
  workspaces:
