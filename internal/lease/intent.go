package lease

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Limits on an intent.
const (
	MaxSlugLength  = 41
	MaxTTL         = 10 * 365 * 24 * time.Hour
	MaxIntentBytes = 256 << 10
)

// A Kind identifies a backend, as the resource's attribute does: "proxmox_vm", "docker".
type Kind string

// A Spec is the backend's part of an intent, already normalised: two equivalent forms of one request
// must be equal. It encodes as a JSON object whose keys are the resource's attribute names, with
// unset and default values omitted, so that a new attribute never changes an old fingerprint.
type Spec interface {
	Kind() Kind
	// Location is where the machine is first searched for.
	Location() Location
	// Secrets returns the "env" attribute, or nil if the backend has none.
	Secrets() Secrets
}

// A SensitiveSpec is a [Spec] with attributes of the type [Secret].
type SensitiveSpec interface {
	// SensitiveAttributes returns their values by name. An attribute that the spec encodes is stored as
	// a digest. Any other is write-only, and is not part of the intent.
	SensitiveAttributes() Secrets
}

// An Intent is the machine that a lease requests. Credentials, endpoints, timeouts and waits are not part of it.
type Intent struct {
	ID ID
	// Name is set for a named lease, whose intent is its name and its spec alone.
	Name Name
	// Pool is set for a pool's machine, whose intent is the pool and its spec alone. A request for one has no Spec.
	Pool PoolName
	// Project is not part of the fingerprint.
	Project Project
	Spec    Spec
	Slug    string
	Labels  Labels
	TTL     time.Duration
	// WriteOnlyEnv is sent in a create request, and is not part of the fingerprint.
	WriteOnlyEnv Secrets
}

// Env is the complete environment that a create sends.
func (intent Intent) Env() Secrets {
	env := Secrets{}
	maps.Copy(env, intent.Spec.Secrets())
	maps.Copy(env, intent.WriteOnlyEnv)
	return env
}

// ListSecrets returns every value that must be excluded from the ledger, logs and errors.
func (intent Intent) ListSecrets() Secrets {
	secrets := intent.Env()
	for name, value := range intent.getSensitiveAttributes() {
		secrets["="+name] = value // no variable has such a name
	}
	return secrets
}

func (intent Intent) getSensitiveAttributes() Secrets {
	if spec, ok := intent.Spec.(SensitiveSpec); ok {
		return spec.SensitiveAttributes()
	}
	return nil
}

// Names of an intent's fields. Those of its spec are "<kind>.<attribute>".
const (
	FieldBackend = "backend"
	FieldName    = "name"
	FieldPool    = "from_pool"
	FieldSlug    = "slug"
	FieldLabels  = "labels"
	FieldTTL     = "ttl"
	FieldEnv     = "env"
	// FieldUserData, like FieldEnv, contains only a digest.
	FieldUserData = "user_data"
	// FieldWriteOnlyEnv is never among an intent's fields.
	FieldWriteOnlyEnv = "env_wo"
)

// Validate checks the limits that apply to every backend.
func (intent Intent) Validate() error {
	if err := intent.Labels.Validate(); err != nil {
		return &AttributeError{Attribute: FieldLabels, Err: err}
	}
	if intent.Spec == nil {
		return nil
	}
	kind := string(intent.Spec.Kind())
	if err := intent.Spec.Secrets().validate(); err != nil {
		return &AttributeError{Attribute: kind + "." + FieldEnv, Err: err}
	}
	for _, name := range slices.Sorted(maps.Keys(intent.WriteOnlyEnv)) {
		if _, isDuplicate := intent.Spec.Secrets()[name]; isDuplicate {
			return NewAttributeError(kind+"."+FieldWriteOnlyEnv, "has the variable %.80q, which is also in env: remove one", name)
		}
	}
	if err := intent.Env().validate(); err != nil {
		return NewAttributeError(kind+"."+FieldWriteOnlyEnv, "together with env %w", err)
	}
	if size := len(encodeJSON(intent.Spec)); size > MaxIntentBytes {
		return NewAttributeError(kind, "is %d bytes as JSON; the limit is %d", size, MaxIntentBytes)
	}
	return nil
}

// Fields returns the intent as it is fingerprinted and stored. Secrets appear only as a digest,
// salted with the pool or the name, or else the lease ID.
func (intent Intent) Fields() Fields {
	if intent.Spec == nil {
		return Fields{FieldName: encodeJSON(intent.Name), FieldPool: encodeJSON(intent.Pool)}
	}
	fields, salt := Fields{FieldBackend: encodeJSON(intent.Spec.Kind())}, string(intent.ID)
	if intent.Pool != "" {
		fields[FieldPool], salt = encodeJSON(intent.Pool), string(intent.Pool)
	} else if intent.Name != "" {
		fields[FieldName], salt = encodeJSON(intent.Name), string(intent.Name)
	}
	if intent.Pool != "" || intent.Name != "" {
		intent.Slug, intent.Labels, intent.TTL = "", nil, 0
	}
	if intent.Slug != "" && intent.Slug != deriveDefaultSlug(intent.ID) {
		fields[FieldSlug] = encodeJSON(intent.Slug)
	}
	if len(intent.Labels) > 0 {
		fields[FieldLabels] = encodeJSON(intent.Labels)
	}
	if intent.TTL > 0 {
		fields[FieldTTL] = encodeJSON(FormatDuration(intent.TTL))
	}
	prefix := string(intent.Spec.Kind()) + "."
	for name, value := range EncodeFields(intent.Spec) {
		fields[prefix+name] = value
	}
	delete(fields, prefix+FieldEnv)
	if env := intent.Spec.Secrets(); len(env) > 0 {
		fields[prefix+FieldEnv] = encodeSaltedDigest(salt, encodeJSON(map[string]string(env)))
	}
	for name, value := range intent.getSensitiveAttributes() {
		if fields[prefix+name] != nil {
			fields[prefix+name] = encodeSaltedDigest(salt, encodeJSON(value))
		}
	}
	return fields
}

func encodeSaltedDigest(salt string, value json.RawMessage) json.RawMessage {
	return encodeJSON("sha256-" + computeDigest(append([]byte(salt), value...)))
}

// Labels returns the user's labels from an intent's fields.
func (f Fields) Labels() Labels {
	var labels Labels
	_ = json.Unmarshal(f[FieldLabels], &labels) // a missing field results in nil labels
	return labels
}

// withoutCommands drops the fields that may contain a secret, since a tombstone is permanent.
func (f Fields) withoutCommands() Fields {
	remaining := maps.Clone(f)
	maps.DeleteFunc(remaining, func(name string, _ json.RawMessage) bool {
		_, attribute, _ := strings.Cut(name, ".")
		return attribute == "command" || attribute == "entrypoint" || attribute == "healthcheck"
	})
	return remaining
}

var nonSlugPattern = regexp.MustCompile(`[^a-z0-9]+`)

// ParseSlug reduces text to a display name, by Crabbox's rule.
func ParseSlug(text string) (string, error) {
	slug := strings.Trim(nonSlugPattern.ReplaceAllString(strings.ToLower(text), "-"), "-")
	switch {
	case slug == "":
		return "", errors.New("needs at least one letter a-z or digit")
	case len(slug) > MaxSlugLength:
		return "", fmt.Errorf("has %d characters; the limit is %d", len(slug), MaxSlugLength)
	}
	return slug, nil
}

// deriveDefaultSlug returns the name that the Crabbox CLI would display for the ID.
func deriveDefaultSlug(id ID) string {
	adjectives := strings.Fields("amber blue brisk coral crimson golden harbor jade pearl quick silver swift tidal violet")
	nouns := strings.Fields("barnacle crab crayfish hermit krill lobster prawn shrimp")
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(id))
	checksum := int64(hash.Sum32())
	adjectiveCount := int64(len(adjectives))
	return adjectives[checksum%adjectiveCount] + "-" + nouns[checksum/adjectiveCount%int64(len(nouns))]
}
