# Four shards on five GPUs, of which one is the spare. This has never been applied to a cluster.
# It needs KubeRay's operator, NVIDIA's device plugin, and an image that the nodes can pull:
#
#   docker build -f examples/deploy/Dockerfile --build-arg EXTRAS=cuda,ray -t streamgpu .
#   kubectl create secret generic streamgpu --from-literal=RAY_AUTH_TOKEN=$(openssl rand -hex 32) \
#       --from-literal=STREAMGPU_TOKEN=$(openssl rand -hex 32)
#   kubectl apply -f examples/deploy/kuberay.yaml
#
# docs/scaling.md explains the settings.

apiVersion: v1
kind: ConfigMap
metadata: {name: streamgpu}
data:
  cameras.yaml: |
    inputs:
      - socket: sub
        connect: [tcp://cam1:5555, tcp://cam2:5555, tcp://cam3:5555, tcp://cam4:5555,
                  tcp://cam5:5555, tcp://cam6:5555, tcp://cam7:5555, tcp://cam8:5555]
    steps:
      - gray
      - background: {rate: 0.02, threshold: 25, into: mask}
      - blobs: {min_area: 400, into: objects}
    outputs:
      - {socket: push, connect: tcp://collector:5556, format: json, send: [objects]}
    state: {path: /state/cameras, every: 1m}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: streamgpu-state}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 20Gi}}
---
apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: streamgpu}
spec:
  # The probes stand in for KubeRay's own, which need wget and Ray's dashboard.
  headGroupSpec:
    rayStartParams: {num-cpus: "0", num-gpus: "0", include-dashboard: "false"}
    template:
      spec:
        containers:
          - name: head
            image: streamgpu
            env:
              - {name: RAY_health_check_period_ms, value: "1000"}
              - {name: RAY_health_check_timeout_ms, value: "2000"}
              - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
              - &auth {name: RAY_AUTH_MODE, value: token}
              - &token
                name: RAY_AUTH_TOKEN
                valueFrom: {secretKeyRef: {name: streamgpu, key: RAY_AUTH_TOKEN}}
            ports: [{name: gcs-server, containerPort: 6379}]
            readinessProbe: {tcpSocket: {port: 6379}}
            livenessProbe: {tcpSocket: {port: 6379}, initialDelaySeconds: 60}
            resources: {limits: {cpu: 2, memory: 4Gi}}
  workerGroupSpecs:
    - groupName: gpus
      replicas: 5
      minReplicas: 5
      maxReplicas: 5
      rayStartParams: {node-manager-port: "6380", object-store-memory: "100000000"}
      template:
        spec:
          securityContext: {fsGroup: 10001}
          containers:
            - name: node
              image: streamgpu
              env: [*auth, *token]
              readinessProbe: {tcpSocket: {port: 6380}}
              livenessProbe: {tcpSocket: {port: 6380}, initialDelaySeconds: 60}
              resources: {limits: {cpu: 16, memory: 16Gi, nvidia.com/gpu: 1}}
              volumeMounts: [{name: state, mountPath: /state}]
          volumes: [{name: state, persistentVolumeClaim: {claimName: streamgpu-state}}]
---
# The driver, on a Ray node of its own, so that Kubernetes restarts it and its SIGTERM drains.
apiVersion: apps/v1
kind: Deployment
metadata: {name: streamgpu}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector: {matchLabels: {app: streamgpu}}
  template:
    metadata: {labels: {app: streamgpu}}
    spec:
      terminationGracePeriodSeconds: 60
      securityContext: {fsGroup: 10001}
      containers:
        - name: driver
          image: streamgpu
          command: [sh, -ec]
          args:
            - |
              ray start --address streamgpu-head-svc:6379 --num-cpus 0 --num-gpus 0 \
                  --object-store-memory 100000000
              exec streamgpu run /etc/streamgpu/cameras.yaml --ray streamgpu-head-svc:6379 \
                  --workers 4 --device cuda --watch --log json --http 0.0.0.0:8080
          env: [{name: RAY_AUTH_MODE, value: token}]
          envFrom: [{secretRef: {name: streamgpu}}]
          ports: [{name: http, containerPort: 8080}]
          # Not /healthz, which fails while one shard moves: a restart would stop them all.
          livenessProbe: {tcpSocket: {port: http}, initialDelaySeconds: 120}
          resources: {limits: {cpu: 2, memory: 4Gi}}
          volumeMounts:
            - {name: config, mountPath: /etc/streamgpu}
            - {name: state, mountPath: /state}
      volumes:
        - {name: config, configMap: {name: streamgpu}}
        - {name: state, persistentVolumeClaim: {claimName: streamgpu-state}}
