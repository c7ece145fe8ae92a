apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: hotspot-top
spec:
  selector:
    matchLabels: {app: hotspot-top}
  template:
    metadata:
      labels: {app: hotspot-top}
    spec:
      # It finds JVMs among the node's processes.
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
      containers:
        - name: hotspot-top
          # Your own image, with the static binary of the tarball as /hotspot-top.
          image: hotspot-top:0.1.0
          command: [/hotspot-top, record, --all, --dir, /var/lib/hotspot-top, --listen, "0.0.0.0:9464"]
          ports:
            - {name: metrics, containerPort: 9464}
          securityContext:
            # For eBPF, and for the node's cgroups and other containers' memory.
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          # A CPU limit would keep it from cutting a storm short.
          resources:
            requests: {cpu: 50m, memory: 192Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: recording, mountPath: /var/lib/hotspot-top}
      volumes:
        - name: recording
          hostPath: {path: /var/lib/hotspot-top, type: DirectoryOrCreate}
