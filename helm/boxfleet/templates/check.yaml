{{- include "boxfleet.check" . -}}
