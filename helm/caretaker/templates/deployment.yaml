{{- $scheme := include "caretaker.scheme" . | upper -}}
{{- $image := .Values.image -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "caretaker.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "caretaker.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "caretaker.labelsWith" (list . .Values.podLabels) | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/config" (toYaml .Values.config | sha256sum)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "caretaker.name" . }}
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      priorityClassName: {{ quote .Values.priorityClassName }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- if .Values.affinity }}
      affinity: {{ toJson .Values.affinity }}
      {{- else }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "caretaker.selector" . | nindent 20 }}
      {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      {{- $ownPods := dict "matchLabels" (include "caretaker.selector" $ | fromYaml) }}
      topologySpreadConstraints:
        {{- range . }}
        - {{ ternary . (merge (dict "labelSelector" $ownPods) .) (hasKey . "labelSelector") | toJson }}
        {{- end }}
      {{- end }}
      securityContext: {{ include "caretaker.podSecurityContext" . }}
      containers:
        - name: caretaker
          image: "{{ $image.repository }}{{ if $image.digest }}@{{ $image.digest }}{{ else }}:{{ default .Chart.AppVersion $image.tag }}{{ end }}"
          imagePullPolicy: {{ $image.pullPolicy }}
          args: [serve]
          env:
            - {name: CARETAKER_LISTEN, value: "{{ if .Values.ipv6 }}[::]{{ end }}:8080"}
            - {name: CARETAKER_CONFIG, value: /etc/caretaker/config/config.yaml}
            - {name: CARETAKER_READ_ONLY, value: {{ quote .Values.readOnly }}}
            - name: CARETAKER_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: CARETAKER_POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- with .Values.clusterName }}
            - {name: CARETAKER_CLUSTER_NAME, value: {{ quote . }}}
            {{- end }}
            {{- with .Values.publicUrl }}
            - {name: CARETAKER_PUBLIC_URL, value: {{ quote . }}}
            {{- end }}
            {{- if .Values.tls.secretName }}
            - {name: CARETAKER_TLS_CERT_FILE, value: /etc/caretaker/tls/tls.crt}
            - {name: CARETAKER_TLS_KEY_FILE, value: /etc/caretaker/tls/tls.key}
            {{- end }}
            {{- if (.Values.metrics).requireToken }}
            - {name: CARETAKER_METRICS_AUTH, value: kubernetes}
            {{- end }}
            {{- include "caretaker.policyEnv" . | nindent 12 }}
            {{- range .Values.env }}
            {{- if eq .name "CARETAKER_METRICS_AUTH" }}
            {{- fail "env: set metrics.requireToken in place of CARETAKER_METRICS_AUTH, so that Prometheus gets a token" }}
            {{- end }}
            {{- if regexMatch "^CARETAKER_(LISTEN|CONFIG|READ_ONLY|NAMESPACE|POD_NAME|POLICY_KINDS|CHECK_POLICY_AUTHORS|TLS_.*)$" .name }}
            {{- fail (printf "env: the chart sets %s itself, and the rights and probes rely on that" .name) }}
            {{- end }}
            - {{ toJson . }}
            {{- end }}
          {{- with .Values.envFrom }}
          envFrom: {{ toJson . }}
          {{- end }}
          ports:
            - {name: api, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 2
            failureThreshold: 150  # five minutes, for a node that is short of CPU
          livenessProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 3
            timeoutSeconds: 3
          lifecycle:
            preStop:
              sleep: {seconds: 3}  # until the Service has stopped sending it requests
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # No emptyDir: with one, draining its node would need deleteEmptyDirData.
          # No subPath: the kubelet would never update a renewed certificate.
          volumeMounts:
            - {name: config, mountPath: /etc/caretaker/config, readOnly: true}
            {{- if .Values.tls.secretName }}
            - {name: tls, mountPath: /etc/caretaker/tls, readOnly: true}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "caretaker.name" . }}}
        {{- with .Values.tls.secretName }}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- range .Values.extraVolumes }}
        {{- if or (eq .name "config") (and (eq .name "tls") $.Values.tls.secretName) }}
        {{- fail (printf "extraVolumes: the chart has its own volume named %s; give yours another name" .name) }}
        {{- end }}
        - {{ toJson . }}
        {{- end }}
