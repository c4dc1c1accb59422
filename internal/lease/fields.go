package lease

import (
	"bytes"
	"crypto/sha256"
	"encoding/base32"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Fields maps attribute names to their values as JSON.
type Fields map[string]json.RawMessage

// EncodeFields returns the fields of a struct that encodes as a JSON object. Nested keys are sorted,
// so the order in which a struct declares them does not matter. It panics on any other value.
func EncodeFields[T any](object T) Fields {
	var tree map[string]any
	if err := json.Unmarshal(encodeJSON(object), &tree); err != nil {
		panic(fmt.Sprintf("lease: %T is not an object: %v", object, err))
	}
	fields := make(Fields, len(tree))
	for name, value := range tree {
		fields[name] = encodeJSON(value)
	}
	return fields
}

// encodeJSON panics on an error, so it accepts only this module's plain types, which always marshal.
func encodeJSON[T any](value T) json.RawMessage {
	data, err := json.Marshal(value)
	if err != nil {
		panic(fmt.Sprintf("lease: cannot encode %T: %v", value, err))
	}
	return data
}

// ListChanged lists the attributes whose values differ between f and other.
func (f Fields) ListChanged(other Fields) []string {
	union := Fields{}
	maps.Copy(union, f)
	maps.Copy(union, other)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(union)), func(name string) bool {
		return bytes.Equal(f[name], other[name])
	})
}

// ExtractNested returns the fields of one nested object, without their prefix.
func (f Fields) ExtractNested(object Kind) Fields {
	nested := Fields{}
	for name, value := range f {
		if nestedName, ok := strings.CutPrefix(name, string(object)+"."); ok {
			nested[nestedName] = value
		}
	}
	return nested
}

// A Fingerprint is a versioned SHA-256 of an intent.
type Fingerprint string

// labelEncoding fits a SHA-256 into a label value; hexadecimal is one character too long.
var labelEncoding = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567").WithPadding(base32.NoPadding)

// Fingerprint hashes the fields.
func (f Fields) Fingerprint() Fingerprint { return Fingerprint("v1-" + computeDigest(encodeJSON(f))) }

func computeDigest(data []byte) string {
	sum := sha256.Sum256(data)
	return labelEncoding.EncodeToString(sum[:])
}
