# Needs two secrets, which docs/deployment.md shows how to make: gazecast-tls and gazecast-tokens.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [server.yaml, proxy.yaml]
configMapGenerator:
  - name: gazecast-proxy
    files: [haproxy.cfg]
