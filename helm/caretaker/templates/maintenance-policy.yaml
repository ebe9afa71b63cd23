{{- /* One for the cluster, like the CRDs. It has no label that changes with the release, because Caretaker trusts it only from its last change. */ -}}
{{- if and .Values.crds.install (dig "admissionPolicy" true (default dict .Values.maintenances)) }}
{{- range .Files.Get "files/maintenance-policy.yaml" | splitList "\n---\n" }}
{{- $object := fromYaml . }}
{{- $_ := set $object.metadata "labels" (omit (include "caretaker.labels" $ | fromYaml) "app.kubernetes.io/version" "helm.sh/chart") }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
