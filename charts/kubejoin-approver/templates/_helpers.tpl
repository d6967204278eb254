{{- define "kubejoin-approver.image" -}}
{{- with .Values.image -}}
{{- .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end -}}
{{- end -}}
{{- end -}}

{{- /* Refuses what the schema cannot, before an upgrade replaces a working pod with one that would not start. */ -}}
{{- define "kubejoin-approver.check" -}}
{{- if ne .Release.Namespace "kubejoin-system" -}}
  {{- fail "The approver runs in the namespace that holds the bindings. Add: --namespace kubejoin-system" -}}
{{- end -}}
{{- if and .Values.metrics.enabled (eq (int .Values.metrics.port) (int .Values.health.port)) -}}
  {{- fail "metrics.port and health.port are the same. Choose two different ports." -}}
{{- end -}}
{{- if and .Values.metrics.podMonitor.enabled (not .Values.metrics.enabled) -}}
  {{- fail "metrics.podMonitor.enabled needs metrics.enabled." -}}
{{- end -}}
{{- range $key := list "allowCIDRs" "sharedCIDRs" "serviceCIDRs" -}}
  {{- range index $.Values.policy $key -}}
    {{- if not (include "kubejoin-approver.isNetwork" .) -}}
      {{- fail (printf "policy.%s: %q is not a network. Give its first address and prefix length, as in 10.0.0.0/24 or 2001:db8::/64." $key .) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- range .Values.policy.allowNames -}}
  {{- /* An empty alternative matches whenever the rest compiles. Go lacks some of Python's (?...) groups. */ -}}
  {{- if not (or (contains "(?" .) (regexMatch (print "|" .) "")) -}}
    {{- fail (printf "policy.allowNames: %q is not a regular expression." .) -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- /* Gives "true" for a CIDR whose address is well formed and has no host bits. The schema has checked its characters. */ -}}
{{- define "kubejoin-approver.isNetwork" -}}
{{- $address := first (splitList "/" .) -}}
{{- $prefix := atoi (last (splitList "/" .)) -}}
{{- $bits := "" -}}
{{- $size := 32 -}}
{{- if contains ":" $address -}}
  {{- $size = 128 -}}
  {{- $halves := list -}}
  {{- range splitList "::" $address -}}
    {{- $half := "" -}}
    {{- range ternary (list) (splitList ":" .) (empty .) -}}
      {{- $half = print $half (ternary (printf "%016b" (int (print "0x" .))) "?" (regexMatch "^[0-9a-fA-F]{1,4}$" .)) -}}
    {{- end -}}
    {{- $halves = append $halves $half -}}
  {{- end -}}
  {{- $missing := sub 128 (len (join "" $halves)) -}}
  {{- $bits = join (ternary (repeat (int (max 0 $missing)) "0") "?" (and (eq (len $halves) 2) (gt $missing 0))) $halves -}}
{{- else -}}
  {{- range splitList "." $address -}}
    {{- $bits = print $bits (ternary (printf "%08b" (atoi .)) "?" (and (regexMatch "^(0|[1-9][0-9]{0,2})$" .) (lt (atoi .) 256))) -}}
  {{- end -}}
{{- end -}}
{{- if and (eq (len $bits) $size) (regexMatch (printf "^[01]{%d}0*$" $prefix) $bits) }}true{{ end -}}
{{- end -}}
