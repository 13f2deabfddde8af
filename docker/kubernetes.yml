# Three nodes on Kubernetes, with logins. docs/guides/kubernetes.md has the steps. In short:
#
#     kubectl create secret generic raftq --from-file=cluster=secret
#     kubectl apply -f kubernetes.yml        with your own image in place of raftq:1.1.0

# Gives each pod the name by which its peers find it.
apiVersion: v1
kind: Service
metadata:
  name: raftq
  labels: {app.kubernetes.io/name: raftq}
spec:
  clusterIP: None
  # No pod is ready until the nodes have found one another.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: raftq}
  ports:
    - {name: raftq, port: 7400, targetPort: raftq}
---
# For clients, which it leads only to nodes that are ready.
apiVersion: v1
kind: Service
metadata:
  name: raftq-client
  labels: {app.kubernetes.io/name: raftq}
spec:
  selector: {app.kubernetes.io/name: raftq}
  ports:
    - {name: raftq, port: 7400, targetPort: raftq}
    - {name: stomp, port: 61613, targetPort: stomp}
    - {name: openwire, port: 61616, targetPort: openwire}
    - {name: http, port: 8400, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: raftq
  labels: {app.kubernetes.io/name: raftq}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: raftq}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: raftq
  labels: {app.kubernetes.io/name: raftq}
spec:
  serviceName: raftq
  # Must agree with QNODE_PEERS. Scaling alone changes no membership.
  replicas: 3
  # A cluster is founded only once all nodes run, so no pod may wait for another to be ready.
  podManagementPolicy: Parallel
  updateStrategy: {type: RollingUpdate}
  selector:
    matchLabels: {app.kubernetes.io/name: raftq}
  template:
    metadata:
      labels: {app.kubernetes.io/name: raftq}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 7400
        runAsGroup: 7400
        fsGroup: 7400
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          # Only preferred, so that the cluster is also founded on fewer than three machines.
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: raftq}
      containers:
        - name: qnode
          image: raftq:1.1.0
          # Ordinals count from 0, and ids from 1.
          command: [sh, -c, 'exec qnode --id "$((${POD_NAME##*-} + 1))"']
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: QNODE_PEERS
              value: 1=raftq-0.raftq:7400,2=raftq-1.raftq:7400,3=raftq-2.raftq:7400
            - {name: QNODE_DATA, value: /data/node}
            - {name: QNODE_LISTEN, value: "0.0.0.0:7400"}
            - {name: QNODE_STOMP, value: "0.0.0.0:61613"}
            - {name: QNODE_OPENWIRE, value: "0.0.0.0:61616"}
            - {name: QNODE_HTTP, value: "0.0.0.0:8400"}
            - name: QNODE_HTTP_HOSTS
              value: "$(POD_NAME).raftq,raftq-client.$(POD_NAMESPACE),\
                raftq-client.$(POD_NAMESPACE).svc,raftq-client.$(POD_NAMESPACE).svc.cluster.local"
            - {name: QNODE_SECRET_FILE, value: /secret/cluster}
            - {name: QCTL_SECRET_FILE, value: /secret/cluster}
          ports:
            - {name: raftq, containerPort: 7400}
            - {name: stomp, containerPort: 61613}
            - {name: openwire, containerPort: 61616}
            - {name: http, containerPort: 8400}
          # A node answers only once it has read its data directory, which may take minutes.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 900
          # Needs no leader: restarting a node does not bring a lost majority back.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # True once the node votes and has caught up, so that the next pod may stop.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 3
          # The node reads this limit, and refuses sends before it is reached.
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: secret, mountPath: /secret, readOnly: true}
      volumes:
        - name: secret
          secret: {secretName: raftq, defaultMode: 288}  # 0440
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
