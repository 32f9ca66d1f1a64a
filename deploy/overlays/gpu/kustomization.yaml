apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
images:
  - {name: gazecast, newTag: 0.1.0-gpu}
patches:
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: gazecast-server}
      spec:
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: server
                env:
                  - {name: GAZECAST_BACKEND, value: tensorrt}
                  - {name: GAZECAST_THREADS, value: "8"}
                  # A starting point that has not been measured: run `gazecast bench --p99`.
                  - {name: GAZECAST_MAX_STREAMS, value: "48"}
                resources:
                  requests: {cpu: "8", memory: 8Gi}
                  limits: {memory: 16Gi, nvidia.com/gpu: 1}
