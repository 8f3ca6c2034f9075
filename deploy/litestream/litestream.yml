# Litestream's settings for a host. replicate.sh starts it with these, and names each run's store through the socket.
#
# There is no `dir:` entry on purpose. Its pattern would also match a file that an agent or a user has put into
# work/, and Litestream would follow that link, or write to that file.
socket:
  enabled: true
  path: ${PIDD_LITESTREAM_SOCKET}

# How far back a restore can go.
snapshot:
  interval: 24h
  retention: 168h

logging:
  level: warn
