# A scheduler, workers and MinIO on one machine. See docs/clusters.md.
# The scheduler is on a network with no way in or out, and MinIO is published on loopback only.
name: cellpost

x-cellpost: &cellpost
  image: cellpost
  build: { context: .., dockerfile: deploy/Dockerfile }
  networks: [cluster]
  environment:
    AWS_ACCESS_KEY_ID: ${MINIO_ROOT_USER:?choose a user name for MinIO}
    AWS_SECRET_ACCESS_KEY: ${MINIO_ROOT_PASSWORD:?choose a password for MinIO}
    AWS_ENDPOINT_URL: http://minio:9000
    AWS_REGION: us-east-1

services:
  scheduler:
    <<: *cellpost
    environment: {}
    command: [dask, scheduler, --no-dashboard, --dashboard-address, "127.0.0.1:8787"]

  worker:
    <<: *cellpost
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "1", --memory-limit, 4GiB, --no-dashboard]
    depends_on: [scheduler, minio]
    restart: on-failure
    deploy:
      replicas: ${WORKERS:-2}

  client:
    <<: *cellpost
    profiles: [client]
    entrypoint: [cellpost]
    depends_on: [worker]

  minio:
    image: minio/minio
    command: [server, /data, --console-address, ":9001"]
    environment:
      MINIO_ROOT_USER: ${MINIO_ROOT_USER:?choose a user name for MinIO}
      MINIO_ROOT_PASSWORD: ${MINIO_ROOT_PASSWORD:?choose a password for MinIO}
    networks: [cluster, host]
    ports: ["127.0.0.1:9000:9000", "127.0.0.1:9001:9001"]
    volumes: ["data:/data"]

networks:
  cluster: { internal: true }
  host: {}

volumes:
  data: {}
