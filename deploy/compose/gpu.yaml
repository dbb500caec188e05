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
            # "video" is for the hardware JPEG decoder.
            - { driver: nvidia, count: 1, capabilities: [gpu, compute, utility, video] }

  load:
    image: convlane:latest
