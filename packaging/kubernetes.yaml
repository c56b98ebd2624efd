# Three nodes, for Kubernetes 1.28 or later. Build the Dockerfile, name the image below, and: kubectl apply -f kubernetes.yaml
# Clients in the Kubernetes cluster connect to klamm:9092. For the console: kubectl port-forward klamm-0 9680
apiVersion: v1
kind: Service
metadata:
  name: klamm
spec:
  selector: {app: klamm}
  ports:
    - {name: clients, port: 9092}
---
# Gives each pod its name.
apiVersion: v1
kind: Service
metadata:
  name: klamm-nodes
spec:
  clusterIP: None
  # A node is not ready before it has found the others.
  publishNotReadyAddresses: true
  selector: {app: klamm}
  ports:
    - {name: clients, port: 9092}
    - {name: controller, port: 9093}
    - {name: http, port: 9680}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: klamm
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: klamm}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: klamm
spec:
  serviceName: klamm-nodes
  # Further pods are brokers whose controllers have no vote.
  replicas: 3
  # The first pod cannot become ready alone.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: klamm}
  template:
    metadata:
      labels: {app: klamm}
    spec:
      # They would come as KLAMM_* variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 180
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels: {app: klamm}
      containers:
        - name: klamm
          image: klamm
          imagePullPolicy: IfNotPresent
          env:
            - name: POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: KLAMM_NODE_ID
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
            - name: DOMAIN
              value: klamm-nodes.$(NAMESPACE).svc
            - name: KLAMM_LISTENERS
              value: PLAINTEXT://:9092,CONTROLLER://:9093
            - name: KLAMM_ADVERTISED_LISTENERS
              value: PLAINTEXT://$(POD).$(DOMAIN):9092,CONTROLLER://$(POD).$(DOMAIN):9093
            - name: KLAMM_CONTROLLER_LISTENER_NAMES
              value: CONTROLLER
            - name: KLAMM_CONTROLLER_QUORUM_BOOTSTRAP_SERVERS
              value: klamm-0.$(DOMAIN):9093,klamm-1.$(DOMAIN):9093,klamm-2.$(DOMAIN):9093
          ports:
            - {name: clients, containerPort: 9092}
            - {name: controller, containerPort: 9093}
            - {name: http, containerPort: 9680}
          # An update, or a drain, stops the next pod only once this one's replicas have caught up.
          readinessProbe:
            httpGet: {path: /readyz/replicas, port: http}
            periodSeconds: 2
          # HTTP is served once the logs are recovered.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 1800
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            failureThreshold: 6
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/klamm}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
