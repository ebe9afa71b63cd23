{{- /* As templates, because Helm never upgrades what is in a crds/ folder. */ -}}
{{- if .Values.crds.install }}
{{- range .Files.Get "files/crds.yaml" | splitList "\n---\n" }}
{{- $crd := fromYaml . }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep" "caretaker.internal/namespace" $.Release.Namespace) }}
{{- $_ := set $crd.metadata "labels" (include "caretaker.labels" $ | fromYaml) }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
