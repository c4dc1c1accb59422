package lease

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Keys of the labels that are sent in a create request. The unprefixed ones are Crabbox's.
const (
	LabelCrabbox     = "crabbox"
	LabelKeep        = "keep"
	LabelLease       = "lease"
	LabelSlug        = "slug"
	LabelProvider    = "provider"
	labelProviderKey = "provider_key"
	labelCreatedBy   = "created_by"
	labelCreatedAt   = "created_at"

	LabelFingerprint = "tf_fingerprint"
	LabelNonce       = "tf_nonce"
	LabelAddress     = "tf_address"
	LabelDeadline    = "tf_deadline"
	// LabelName is the digest of a named lease's name, to search by. "tf_name_text" counts the
	// labels "tf_name_text_00" and up, which encode the name.
	LabelName     = "tf_name"
	labelNameText = "tf_name_text"
	// LabelIntent counts the labels "tf_intent_00" and up, which encode the intent.
	LabelIntent = "tf_intent"
	// LabelPool is on the machines of a pool, also once they are claimed.
	LabelPool = "tf_pool"
	// labelProject is omitted for the default project.
	labelProject = "tf_project"
)

const (
	// maxMarkerValue is the longest value that Kubernetes and a Crabbox heartbeat do not truncate.
	maxMarkerValue = 63
	// maxChunkCount reserves space for the user's labels in a Proxmox description.
	maxChunkCount = 48
	noDeadline    = "none"
)

// A Marker is the labels that associate a machine with a lease. Any user can copy one, so it proves
// ownership only together with a ledger.
type Marker struct {
	ID          ID
	Fingerprint Fingerprint
	Nonce       Nonce
	Address     Address
	// Deadline is Unix seconds, or "none".
	Deadline string
}

// Marker parses the marker from a machine's labels. A missing label results in an empty field.
func (l Labels) Marker() Marker {
	return Marker{
		ID:          ID(l[LabelLease]),
		Fingerprint: Fingerprint(l[LabelFingerprint]),
		Nonce:       Nonce(l[LabelNonce]),
		Address:     Address(l[LabelAddress]),
		Deadline:    l[LabelDeadline],
	}
}

func (m Marker) toLabels() Labels {
	return Labels{
		LabelLease:       string(m.ID),
		LabelFingerprint: string(m.Fingerprint),
		LabelNonce:       string(m.Nonce),
		LabelAddress:     string(m.Address),
		LabelDeadline:    m.Deadline,
	}
}

// Marker is the marker that the lease's machine carries.
func (l Lease) Marker() Marker {
	deadline := noDeadline
	if !l.Deadline.IsZero() {
		deadline = strconv.FormatInt(l.Deadline.Unix(), 10)
	}
	return Marker{ID: l.ID, Fingerprint: l.Fingerprint, Nonce: l.Nonce, Address: l.Address, Deadline: deadline}
}

// CreateMetadata contains the address, deadline and labels of a create request.
type CreateMetadata struct {
	Address Address
	// Deadline is in whole seconds, or zero.
	Deadline time.Time
	// Labels contain the marker and Crabbox's conventions. Keys are [a-z0-9_], and values are at most
	// 63 of [a-z0-9_-]. The backend adds [LabelProvider] and the user's labels.
	Labels Labels
}

// CreateMetadata returns the metadata of the lease's create request.
func (l Lease) CreateMetadata(slug string) CreateMetadata {
	labels := l.Marker().toLabels()
	labels[LabelCrabbox] = "true"
	labels[LabelKeep] = "true" // without it `crabbox cleanup` deletes any machine with crabbox=true
	labels[LabelSlug] = cmp.Or(slug, l.Name.toSlug(), deriveDefaultSlug(l.ID))
	labels[labelProviderKey] = l.ID.MachineName()
	labels[labelCreatedBy] = "crabbox"
	labels[labelCreatedAt] = strconv.FormatInt(l.SubmittedAt.Unix(), 10)

	// The intent is included so that an import can write the configuration with no ledger.
	labels.encodeChunked(LabelIntent, encodeJSON(l.Intent))
	if l.Name != "" {
		maps.Copy(labels, l.Name.ToLabels(l.Project))
	}
	if l.Pool != "" {
		labels[LabelPool] = string(l.Pool)
	}
	if l.Project != DefaultProject {
		labels[labelProject] = string(l.Project)
	}
	return CreateMetadata{Address: l.Address, Deadline: l.Deadline, Labels: labels}
}

// ToLabels returns the part of a marker that contains the name.
func (n Name) ToLabels(project Project) Labels {
	labels := Labels{LabelName: n.Digest(project)}
	labels.encodeChunked(labelNameText, []byte(n))
	return labels
}

// encodeChunked writes data as numbered labels under key, or none if it needs more than maxChunkCount.
func (l Labels) encodeChunked(key string, data []byte) {
	chunks := slices.Collect(slices.Chunk([]byte(labelEncoding.EncodeToString(data)), maxMarkerValue))
	if len(chunks) > maxChunkCount {
		chunks = nil
	}
	l[key] = strconv.Itoa(len(chunks))
	for i, chunk := range chunks {
		l[formatChunkKey(key, i)] = string(chunk)
	}
}

// decodeChunked is the inverse of encodeChunked. Its callers check the result against a digest.
func (l Labels) decodeChunked(key string) []byte {
	chunkCount, _ := strconv.Atoi(l[key])
	var text strings.Builder
	for i := range min(chunkCount, maxChunkCount) {
		text.WriteString(l[formatChunkKey(key, i)])
	}
	data, _ := labelEncoding.DecodeString(text.String())
	return data
}

func formatChunkKey(key string, i int) string { return fmt.Sprintf("%s_%02d", key, i) }

// ToLease rebuilds an attempt from the labels of its machine. A missing or corrupt label results in an empty field.
func (l Labels) ToLease() Lease {
	marker := l.Marker()
	pool, _ := ParsePoolName(l[LabelPool])
	return Lease{
		ID: marker.ID, Project: l.parseProject(), NameBinding: NameBinding{Name: l.decodeName()}, PoolMembership: PoolMembership{Pool: pool},
		Attempt: Attempt{
			Address: marker.Address, Nonce: marker.Nonce, Fingerprint: marker.Fingerprint, Intent: l.decodeIntent(),
			Deadline: l.parseTime(LabelDeadline), SubmittedAt: l.parseTime(labelCreatedAt),
		},
	}
}

func (l Labels) parseProject() Project {
	project, _ := ParseProject(l[labelProject])
	return project
}

// decodeIntent returns the intent that the labels encode, or nil unless it has the marker's fingerprint.
func (l Labels) decodeIntent() Fields {
	var fields Fields
	if json.Unmarshal(l.decodeChunked(LabelIntent), &fields) != nil || fields.Fingerprint() != l.Marker().Fingerprint {
		return nil
	}
	return fields
}

// decodeName returns the name that the labels encode, or "" unless it has the marker's digest.
func (l Labels) decodeName() Name {
	if name, err := ParseName(string(l.decodeChunked(labelNameText))); err == nil && name.Digest(l.parseProject()) == l[LabelName] {
		return name
	}
	return ""
}

// parseTime parses a label that contains Unix seconds, or returns the zero time.
func (l Labels) parseTime(key string) time.Time {
	seconds, err := strconv.ParseInt(l[key], 10, 64)
	if t := time.Unix(seconds, 0).UTC(); err == nil && seconds > 0 && t.Year() >= 1970 && t.Year() <= 9999 {
		return t
	}
	return time.Time{}
}
