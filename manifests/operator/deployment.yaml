apiVersion: apps/v1
kind: Deployment
metadata:
  name: noemata-operator
  namespace: noemata-system
  labels:
    app.kubernetes.io/name: noemata-operator
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: noemata-operator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: noemata-operator
    spec:
      serviceAccountName: noemata-operator
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: noemata-operator
      containers:
        - name: operator
          image: noemata
          imagePullPolicy: IfNotPresent
          command: [noemata-operator]
          args:
            - --host=0.0.0.0
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 50m, memory: 192Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
