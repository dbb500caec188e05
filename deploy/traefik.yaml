# Routes for Traefik's file provider: spreads calls over the servers in $REPLICAS, a list of
# HOST:PORT with commas. docs/deploying.md has the command.
http:
  routers:
    convlane:
      rule: PathPrefix(`/`)
      service: convlane
  services:
    convlane:
      loadBalancer:
        # Start the servers with a --drain-delay over this interval and timeout together.
        healthCheck:
          mode: grpc
          interval: 1s
          timeout: 900ms
        servers:
          # {{ range splitList "," (env "REPLICAS") }}
          - url: "h2c://{{ . }}"
          # {{ end }}
