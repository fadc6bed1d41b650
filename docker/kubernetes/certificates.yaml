# An authority for rowgate alone. Whoever can ask this Issuer for a certificate can pass for any agent.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: rowgate-root
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: rowgate-ca
spec:
  isCA: true
  commonName: rowgate agent authority
  secretName: rowgate-ca
  duration: 87600h
  privateKey: { algorithm: ECDSA, size: 256, rotationPolicy: Never }
  issuerRef: { name: rowgate-root }
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: rowgate
spec:
  ca: { secretName: rowgate-ca }
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: rowgate-server
spec:
  secretName: rowgate-server
  commonName: rowgate server
  dnsNames: [localhost]
  ipAddresses: [127.0.0.1]
  usages: [digital signature, server auth]
  privateKey: { algorithm: ECDSA, size: 256 }
  issuerRef: { name: rowgate }
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: support-bot
spec:
  secretName: support-bot
  commonName: support-bot
  duration: 168h
  usages: [digital signature, client auth]
  privateKey: { algorithm: ECDSA, size: 256 }
  issuerRef: { name: rowgate }
