package common

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"terraform.local/crabbox/terraform-provider-crabbox/internal/lease"
)

// MergeLabels returns the labels of a new sandbox: the user's and the marker.
func MergeLabels(intent lease.Intent, metadata lease.CreateMetadata) lease.Labels {
	labels := lease.Labels{lease.LabelProvider: "daytona"}
	maps.Copy(labels, intent.Labels)
	maps.Copy(labels, metadata.Labels)
	return labels
}

// CheckLabels refuses the user's labels if Daytona cannot store them.
func CheckLabels(labels lease.Labels) error {
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if strings.ContainsRune(labels[key], 0) {
			return lease.NewAttributeError(lease.FieldLabels, "has a NUL character under %q, which Daytona cannot store", key)
		}
	}
	return nil
}

// FormatLabelFilter returns the value of the "labels" query parameter.
func FormatLabelFilter(labels lease.Labels) string {
	data, _ := json.Marshal(labels) // strings always encode
	return string(data)
}
