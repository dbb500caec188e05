# Give this after compose.yaml. The host needs NVIDIA's container toolkit.
services:
  server:
    image: convlane:latest
    build:
      target: full
    environment:
      CONVLANE_BACKEND: cuda # Named, so that a missing GPU is an error.
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }

  load:
    image: convlane:latest
