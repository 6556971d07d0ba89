nats: {url: "tls://nats.example.com:4222", credentialsSecret: creds, caSecret: ca, clientCertSecret: client, size: 50Gi}
pools:
  default: null
  other: {}
