# Put MCP_BEARER_TOKEN and your other settings in packaging/.env, then:
#   docker compose -f packaging/compose.yaml up --build
# --profile demo adds two sample databases. For those, also set:
#   POSTGRES_URL=postgres://postgres:demo@postgres/shop
#   MYSQL_URL=mysql://root:demo@mysql/shop
# --profile tunnel adds a Cloudflare tunnel. Aim it at http://sqldock:8787, and set TUNNEL_TOKEN,
# MCP_PUBLIC_URL and MCP_CLIENT_IP_HEADER=CF-Connecting-IP.
name: sqldock
services:
  sqldock:
    build:
      context: ..
      dockerfile: packaging/Dockerfile
      args:
        DRIVERS: ${DRIVERS:-sqlite postgres mysql bigquery}
    env_file: .env
    ports: ["127.0.0.1:8787:8787"]
    volumes: ["data:/data"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 25s
    restart: unless-stopped

  postgres:
    profiles: [demo]
    image: postgres:18
    environment: {POSTGRES_DB: shop, POSTGRES_PASSWORD: demo}
    volumes: ["./demo.sql:/docker-entrypoint-initdb.d/demo.sql:ro"]

  mysql:
    profiles: [demo]
    image: mysql:9
    environment: {MYSQL_DATABASE: shop, MYSQL_ROOT_PASSWORD: demo}
    volumes: ["./demo.sql:/docker-entrypoint-initdb.d/demo.sql:ro"]

  tunnel:
    profiles: [tunnel]
    image: cloudflare/cloudflared
    command: tunnel --no-autoupdate run
    environment:
      TUNNEL_TOKEN: ${TUNNEL_TOKEN:-}
    restart: unless-stopped

volumes:
  data:
