{{/* A kind as kubectl takes it, as plural.group. Takes the root and the kind. */}}
{{- define "caretaker.resource" -}}
{{- $written := lower (index . 1) -}}
{{- $parts := splitn "." 2 $written -}}
{{- $group := regexReplaceAll "^v[0-9]+((alpha|beta)[0-9]+)?(\\.|$)" (default "" $parts._1) "" -}}
{{- $found := "" -}}
{{- range $full, $aliases := (index . 0).Files.Get "files/kinds.yaml" | fromYaml -}}
  {{- $known := splitn "." 2 $full -}}
  {{- if and (has $parts._0 (append $aliases $known._0)) (has $group (list "" $known._1)) }}{{ $found = $full }}{{ end -}}
{{- end -}}
{{- if $found }}{{ $found }}
{{- else if and $group (eq $written (index . 1)) }}{{ $parts._0 }}.{{ $group }}
{{- else }}{{ fail (printf "cannot work out the rights for the kind %q; write it as plural.group, such as widgets.example.com" (index . 1)) }}
{{- end -}}
{{- end -}}

{{/* What the enabled features need cluster-wide, as JSON: a list of kinds under read and under each verb, and keepVolumes. */}}
{{- define "caretaker.needs" -}}
{{- $values := .Values -}}
{{- $apps := default dict $values.config.apps -}}
{{- $read := list "pods" "nodes" "namespaces" "pdb" "daemonsets" "deployments" "replicasets" "statefulsets" "hpa" "pvc" "pv" "volumeattachments.storage.k8s.io" -}}
{{- $read = concat $read (default list $values.cleanups.readKinds) -}}
{{- $delete := default list $values.cleanups.kinds -}}
{{- $patch := list "nodes" -}}
{{- $create := list -}}
{{- $scale := list -}}
{{- if $values.drains.disableEviction }}{{ $delete = append $delete "pods" }}{{ end -}}
{{- if $values.drains.surge }}{{ $patch = append $patch "hpa" }}{{ $scale = list "deployments" }}{{ end -}}
{{- if and $values.drains.surge (dig "restoreFieldManagers" true $values.drains) }}{{ $patch = append $patch "deployments" }}{{ end -}}

{{- if dig "enabled" true $apps -}}
  {{- $read = concat $read (list "services" "endpointslices" "ingresses" "configmaps" "events" "storageclasses.storage.k8s.io") -}}
  {{- if $apps.includeSecrets }}{{ $read = append $read "secrets" }}{{ end -}}
  {{- if $apps.ensureStorageClasses }}{{ $create = list "storageclasses.storage.k8s.io" }}{{ end -}}
  {{- if $values.externalApps.enabled -}}
    {{- $own := list "services" "endpointslices" -}}
    {{- $create = concat $create $own }}{{ $patch = concat $patch $own }}{{ $delete = concat $delete $own -}}
  {{- end -}}
{{- end -}}

{{- $policies := include "caretaker.policies" . | fromJson -}}
{{- $read = concat $read $policies.readKinds -}}
{{- $delete = concat $delete $policies.kinds -}}
{{- $patch = concat $patch $policies.patchKinds -}}

{{- $rules := list -}}
{{- range $values.cleanups.rules }}{{ $rules = append $rules (dict "type" . "includeSecrets" false "warnBefore" 0) }}{{ end -}}
{{- range $values.config.reapers }}{{ $rules = append $rules .rule }}{{ end -}}
{{- $table := .Files.Get "files/rule-rights.yaml" | fromYaml -}}
{{- $kinds := dict "read" $read "patch" $patch "delete" $delete "scale" $scale -}}
{{- /* Only policies.kinds says what policies may delete, so their rules add only what they read. */ -}}
{{- range $type := $policies.rules }}{{ range get $table $type }}{{ if eq .verb "read" -}}
  {{- $_ := set $kinds "read" (concat $kinds.read (include "caretaker.granted" (list . dict) | fromJsonArray)) -}}
{{- end }}{{ end }}{{ end -}}
{{- range $rule := $rules -}}
  {{- $own := dict "read" list "patch" list "delete" list "scale" list -}}
  {{- $marks := false -}}
  {{- range get $table $rule.type -}}
    {{- if eq .verb "mark" }}{{ $marks = regexMatch "[1-9]" (toString (dig "warnBefore" .warnBefore $rule)) -}}
    {{- else }}{{ $_ := set $own .verb (concat (get $own .verb) (include "caretaker.granted" (list . $rule) | fromJsonArray)) -}}
    {{- end -}}
  {{- end -}}
  {{- /* Leases may pin any kind, so only the values can say which. */ -}}
  {{- if eq $rule.type "idle" }}{{ $_ := set $own "delete" (concat $own.delete (default list $values.cleanups.idleKinds)) }}{{ end -}}
  {{- /* With warnBefore, a reaper first marks whatever it deletes or scales down. */ -}}
  {{- if $marks }}{{ $_ := set $own "patch" (concat $own.patch $own.delete $own.scale) }}{{ end -}}
  {{- range $verb, $more := $own }}{{ $_ := set $kinds $verb (concat (get $kinds $verb) $more) }}{{ end -}}
{{- end -}}

{{- $needs := dict "read" (concat $kinds.read $kinds.delete $kinds.patch) -}}
{{- if not $values.readOnly -}}
  {{- $needs = merge $needs (dict "create" $create) (omit $kinds "read") -}}
  {{- $_ := set $needs "keepVolumes" (include "caretaker.keepsVolumes" (list . $kinds.delete) | eq "true") -}}
{{- end -}}
{{- toJson $needs -}}
{{- end -}}

{{/* Whoever may patch a volume can destroy its data, so by default that waits for a use. Takes the root and the kinds that may be deleted. */}}
{{- define "caretaker.keepsVolumes" -}}
{{- $root := index . 0 }}{{ $values := $root.Values -}}
{{- $wanted := ($values.restores).impersonate -}}
{{- range index . 1 -}}
  {{- $wanted = or $wanted (has (include "caretaker.resource" (list $root .)) (list "persistentvolumeclaims" "namespaces")) -}}
{{- end -}}
{{- $types := concat (default list $values.cleanups.rules) (include "caretaker.policies" $root | fromJson).rules -}}
{{- range $values.config.reapers }}{{ $types = append $types .rule.type }}{{ $wanted = or $wanted .rule.undoFor }}{{ end -}}
{{- $wanted = or $wanted (has "expression" $types) (has "unused" $types) -}}
{{- $given := ($values.restores).keepVolumes -}}
{{- kindIs "bool" $given | ternary $given (not (empty $wanted)) -}}
{{- end -}}

{{/* One RBAC rule for each API group. Takes the root, the kinds, the verbs, and a suffix for a subresource. */}}
{{- define "caretaker.rules" -}}
{{- $root := index . 0 }}{{ $verbs := index . 2 }}{{ $suffix := index . 3 -}}
{{- $groups := dict -}}
{{- range index . 1 -}}
  {{- $parts := splitn "." 2 (include "caretaker.resource" (list $root .)) -}}
  {{- $group := default "" $parts._1 -}}
  {{- $_ := set $groups $group (append (default list (get $groups $group)) (print $parts._0 $suffix)) -}}
{{- end -}}
{{- range $group, $resources := $groups }}
  - apiGroups: [{{ quote $group }}]
    resources: {{ $resources | uniq | sortAlpha | toJson }}
    verbs: {{ toJson $verbs }}
{{- end -}}
{{- end -}}

{{/*
The kinds that one entry of files/rule-rights.yaml grants to one rule, as JSON. They are the value of the rule's
`field` if it has one, and otherwise `kinds`. With `when`, they are granted only for one value of another field.
*/}}
{{- define "caretaker.granted" -}}
{{- $grant := index . 0 }}{{ $rule := index . 1 -}}
{{- $kinds := $grant.kinds -}}
{{- with $grant.field -}}
  {{- $value := $rule -}}
  {{- range splitList "." . }}{{ $value = get (default dict $value) . }}{{ end -}}
  {{- $kinds = default $kinds $value -}}
{{- end -}}
{{- with $grant.when }}{{ if ne (toString (dig .field .default $rule)) (toString .is) }}{{ $kinds = list }}{{ end }}{{ end -}}
{{- toJson (kindIs "string" $kinds | ternary (list $kinds) (default list $kinds)) -}}
{{- end -}}

{{- define "caretaker.historyInSecrets" -}}
{{- $history := default dict .Values.config.history -}}
{{- if and (dig "enabled" true $history) (eq (dig "store" "cluster" $history) "cluster") }}true{{ end -}}
{{- end -}}
